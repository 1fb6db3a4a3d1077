"""The page when its requests fail. Playwright's routes are a stand-in for a proxy."""

import pytest
from playwright.sync_api import expect

from tests.lab.web.browser import TOO_MANY, rows

POLLS = "**/page/api/*"
IS_ON_TOP = """e => {
  const {x, y, width, height} = e.getBoundingClientRect();
  return e.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}"""


def go(page, place):
    page.evaluate("place => { location.hash = place }", place)


@pytest.mark.parametrize(
    "answer",
    [
        {"status": 404, "body": "404 page not found"},
        {"status": 429, "body": "<h1>Too Many Requests</h1>"},
        {"status": 401, "json": {"message": "the gateway wants a login"}},
        {"status": 200, "json": {"status": "under maintenance"}},
    ],
    ids=lambda answer: str(answer["status"]),
)
def test_one_bad_answer_from_a_proxy_does_not_stop_the_page(plain, visit, answer):
    page = visit(plain)
    page.route("**/page/api/leases*", lambda route: route.fulfill(**answer), times=1)
    go(page, "leases")
    expect(page.get_by_role("table", name="Leases")).to_be_visible()
    expect(page.locator("#connection")).to_have_text("live")


def test_it_waits_as_long_as_the_server_asks_and_keeps_its_rows(plain, visit):
    page = visit(plain, "leases")
    expect(rows(page)).to_have_count(2)
    page.clock.install()
    page.clock.pause_at("2100-01-01")
    page.route(f"{POLLS}show=*", lambda route: route.fulfill(**TOO_MANY), times=1)
    go(page, f"leases?show={plain.leases[0].id}")
    expect(page.locator("aside")).to_be_visible()
    page.clock.run_for(100)
    expect(page.get_by_role("alert")).to_contain_text("Not live: the tenant sends too much.")
    page.clock.run_for(1_500)
    page.wait_for_timeout(300)
    assert (page.locator("#connection").inner_text(), rows(page).count()) == ("reconnecting", 2)
    page.clock.run_for(1_000)
    expect(page.locator("#connection")).to_have_text("live")


@pytest.mark.parametrize("outage", [lambda r: r.abort(), lambda r: None], ids=["refused", "silent"])
def test_a_new_filter_shows_no_old_rows_while_the_server_is_away(plain, visit, outage):
    page = visit(plain, "leases")
    expect(rows(page)).to_have_count(2)
    page.route(POLLS, outage)
    page.get_by_label("Filter by label").select_option("large")
    expect(page.locator("main")).to_contain_text("Not loaded yet")
    expect(rows(page)).to_have_count(0)
    page.get_by_label("Filter by label").select_option("")
    expect(rows(page)).to_have_count(2)
    page.unroute_all(behavior="ignoreErrors")


def test_on_a_phone_the_outage_shows_over_the_panel(plain, visit):
    page = visit(plain, "leases")
    page.set_viewport_size({"width": 375, "height": 700})
    expect(rows(page)).to_have_count(2)
    page.route(POLLS, lambda route: route.abort())
    page.get_by_role("link", name=plain.leases[0].id).click()
    expect(page.locator("aside")).to_contain_text("Not loaded yet")
    assert page.get_by_role("alert").evaluate(IS_ON_TOP)
