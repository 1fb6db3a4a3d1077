"""The usage view, and the overview's warm pools."""

from playwright.sync_api import expect

from nodeyard.client import Client
from tests.lab.web.browser import MARKUP, TOO_WIDE, rows
from tests.support.processes import eventually


def test_usage_is_drawn_and_grouped_and_a_user_sees_only_their_own(yard, visit):
    cloud = {"driver": "fake", "labels": {"small": {"price": 1000}}}
    yard.configure({"cloud": cloud}, labels={"small": {"min-ready": 1}}).start()
    token = yard.new_token("web-ci", role="user", tenant="web")
    eventually(lambda: yard.client.status().nodes["ready"])
    with Client(yard.url, token) as user:
        user.acquire("small", metadata={"repo": MARKUP})
    yard.client.acquire({"small": 3})

    page = visit(yard)
    expect(page.get_by_role("table", name="Warm pools")).to_contain_text("min-ready asks for 1")
    page.get_by_role("link", name="Usage").click()
    expect(page.get_by_role("group", name="Totals")).to_contain_text("2leases50%warm starts")
    expect(rows(page)).to_have_count(3)
    expect(page.locator(".chart h3")).to_have_text(["Node-hours", "Leases", "Waits", "Cost"])
    page.get_by_role("link", name="24h").click()
    expect(page.locator(".chart").first.locator(".slot")).to_have_count(24)
    assert page.locator("rect.start-warm").bounding_box()["height"] > 10
    page.goto(f"{yard.url}/#usage?by=metadata.repo")
    expect(rows(page).filter(has_text=MARKUP)).to_have_count(1)
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.eval_on_selector_all("html, main", TOO_WIDE) == []

    page = visit(yard, "usage?by=tenant", token)
    expect(rows(page)).to_have_count(1)
    expect(rows(page)).to_contain_text("web")
