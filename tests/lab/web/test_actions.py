"""Signing in, and what each role can do."""

import re

import pytest
from playwright.sync_api import expect

from nodeyard.client import Client
from tests.lab.web.browser import button, rows
from tests.support.processes import eventually


def test_release_asks_first_and_enter_alone_does_not_release(yard, visit):
    client = yard.fake().start().client
    lease = client.acquire({"small": 2})
    page = visit(yard, "leases")
    button(page, f"Release {lease.id}").press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("It has 2 nodes")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert client.get_lease(lease.id).state == "active"

    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_have_text(f"Lease {lease.id} is released.")
    assert client.get_lease(lease.id).state == "released"
    expect(button(page, f"Release {lease.id}")).to_have_count(0)


def test_a_refused_hold_keeps_what_was_typed(yard, visit):
    client = yard.fake().start().client
    (node,) = client.acquire("small").nodes
    page = visit(yard, f"overview?show={node.id}")
    button(page, f"Hold {node.id}").click()
    page.get_by_label("Reason").fill("a core dump")
    page.get_by_label("For how long").fill("a while")
    button(page, "Hold node").click()
    expect(page.get_by_role("alert")).to_contain_text("Refused: ttl: 'a while'")

    page.get_by_label("For how long").fill("3h")
    button(page, "Hold node").click()
    expect(page.locator("aside")).to_contain_text("Hold endsin 3h")
    assert client.get_node(node.id).hold.reason == "a core dump"


def as_shown(page, hold):
    return page.evaluate("time => new Date(time).toLocaleString()", hold.json["expires_at"])


def test_a_hold_shows_its_end_before_and_after(yard, visit):
    client = yard.fake().start().client
    (node,) = client.acquire("small").nodes
    page = visit(yard, "nodes")
    button(page, f"Hold {node.id}").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(re.compile(r"It will be held until .+, 1h from now\."))
    page.get_by_label("For how long").fill("90 minutes")
    expect(dialog).to_contain_text("1h 30m from now")
    assert client.get_node(node.id).hold is None

    page.get_by_label("Reason").fill("a core dump")
    button(page, "Hold node").click()
    expect(dialog).to_be_hidden()
    told = page.get_by_role("status").text_content()  # read first, since a notice fades
    end = as_shown(page, client.get_node(node.id).hold)
    assert told == f"Node {node.id} is held until {end}, 1h 30m from now."


@pytest.mark.parametrize(
    ("earlier", "asked", "cause"),
    [
        (None, "1d", "1d was asked for, but the tenant's holds are limited to 2h."),
        ("2h", "5m", "5m was asked for, but the node already has a longer hold"),
    ],
)
def test_a_hold_that_is_not_as_asked_says_why_before_and_after(yard, visit, earlier, asked, cause):
    providers = {"sandbox": {"driver": "fake", "labels": {"small": {}}}}
    yard.configure(providers, tenants={"ci": {"longest-lease": "2h"}}).start()
    user = yard.new_token("runner", tenant="ci")
    with Client(yard.url, user) as client:
        (node,) = client.acquire("small").nodes
        first = earlier and client.hold_node(node.id, reason="first", ttl=earlier).hold
    page = visit(yard, "nodes", token=user)
    button(page, f"Hold {node.id}").click()
    dialog = page.get_by_role("dialog")
    if first:
        expect(dialog).to_contain_text(f"It is already held until {as_shown(page, first)}.")
    page.get_by_label("Reason").fill("a core dump")
    page.get_by_label("For how long").fill(asked)
    expect(dialog).to_contain_text(cause)

    button(page, "Hold node").click()
    expect(dialog).to_contain_text("Held, but not for the time requested")
    expect(dialog).to_contain_text(cause)
    hold = yard.client.get_node(node.id).hold
    expect(dialog).to_contain_text(f"is held until {as_shown(page, hold)}")
    assert 3600 < hold.ttl_seconds <= 7200


def test_a_provider_is_paused_and_resumed(yard, visit):
    client = yard.fake().start().client
    page = visit(yard)
    button(page, "Pause sandbox").click()
    page.keyboard.type("new switches\n")
    expect(button(page, "Resume sandbox")).to_be_focused()
    assert [(each.state, each.reason) for each in client.providers()] == [
        ("paused", "new switches")
    ]
    page.keyboard.press("Enter")
    button(page, "Resume provider").click()
    expect(button(page, "Pause sandbox")).to_be_visible()
    assert next(client.providers()).state == "ok"


def test_the_link_that_serve_prints_signs_in_once_and_leaves_the_address(yard, page):
    yard.fake().start()
    link = eventually(lambda: re.search(r"(http\S+#sign-in=\S+)\n", yard.log))[1]
    page.goto(link)
    expect(page.locator("#connection")).to_have_text("live")
    assert page.url == f"{yard.url}/"
    page.reload()
    button(page, "Sign out").click()
    expect(page.get_by_label("Token", exact=True)).to_be_focused()
    assert page.evaluate("localStorage.length") == 0

    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("That link did not sign you in")


def test_a_pasted_token_signs_in_and_is_not_kept(yard, page):
    page.goto(yard.fake().start().url)
    for wrong, cause in (("guess", "not valid"), ("\u201cquoted\u201d", "characters")):
        page.get_by_label("Token", exact=True).fill(wrong)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(cause)
    page.get_by_label("Token", exact=True).fill(f" {yard.token} ")
    page.keyboard.press("Enter")
    expect(page.locator("#connection")).to_have_text("live")
    assert yard.token not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")


def test_each_role_is_offered_what_it_may_do(yard, visit):
    theirs = yard.fake().start().client.acquire("small")
    user = yard.new_token("runner", tenant="ci")
    with Client(yard.url, user) as client:
        own = client.acquire("small")

    page = visit(yard, token=user)
    expect(page.locator("#caller")).to_have_text("runner · user · ci")
    expect(page.get_by_role("article", name="Provider sandbox")).to_be_visible()
    expect(page.locator("main button")).to_have_count(0)
    expect(page.get_by_role("link", name=re.compile("Clusters|Hosts"))).to_have_count(0)
    page.keyboard.press("3")
    expect(page.get_by_role("table", name="Leases").get_by_role("link")).to_have_text([own.id])
    button(page, f"Release {own.id}").click()
    button(page, "Release lease").click()
    expect(rows(page)).to_contain_text(["released"])

    visit(yard, token=yard.new_token("wall", role="viewer"))
    expect(page.locator("#caller")).to_have_text("wall · viewer")
    for view in ("leases", "nodes"):
        page.goto(f"{yard.url}/#{view}?show={theirs.id}")
        expect(page.get_by_role("table", name=view.title())).to_contain_text(theirs.id)
        expect(page.locator("aside")).to_contain_text("is active")
        expect(page.locator(".body button")).to_have_count(0)


def test_a_revoked_token_leads_back_to_signing_in(yard, visit):
    page = visit(yard.fake().start(), token=yard.new_token("wall", role="viewer"))
    yard.http.delete("/v1/tokens/wall")
    expect(page.get_by_role("alert")).to_contain_text("Sign in again")
    expect(page.get_by_role("article")).to_have_count(0)
