"""The page while things change, and while the server is away."""

import itertools

from playwright.sync_api import expect

from tests.lab.web.browser import MARKUP, button, rows, set_hidden
from tests.support.processes import eventually

# The page notes its own requests: the browser's include some for the icon, at any moment.
NOTE_REQUESTS = """() => {
  const send = fetch;
  window.requestTimes = [];
  window.fetch = (...given) => (requestTimes.push(performance.now()), send(...given));
}"""


def test_updates_arrive_and_leave_focus_and_typing_alone(yard, visit):
    client = yard.fake().start().client
    page = visit(yard, "nodes")
    expect(page.locator("main")).to_contain_text("No nodes")

    page.keyboard.type("/sall")
    for _ in "all":
        page.keyboard.press("ArrowLeft")
    page.keyboard.type("m")
    (node,) = client.acquire("small").nodes
    expect(rows(page)).to_have_count(1)
    expect(page.get_by_role("searchbox")).to_be_focused()
    assert page.get_by_role("searchbox").evaluate("e => [e.value, e.selectionStart]") == [
        "small",
        2,
    ]

    button(page, f"Hold {node.id}").click()
    page.keyboard.type("half a rea")
    client.acquire("small")
    expect(rows(page)).to_have_count(2)
    page.keyboard.type("son")
    expect(page.get_by_label("Reason")).to_have_value("half a reason")
    page.keyboard.press("Escape")
    expect(button(page, f"Hold {node.id}")).to_be_focused()


def test_a_row_that_moves_keeps_the_focus(yard, visit):
    client = yard.fake().start().client
    older, newer = client.acquire("small"), client.acquire("small")
    page = visit(yard, "leases")
    page.get_by_role("link", name=older.id).focus()
    client.release(newer.id)
    expect(rows(page)).to_contain_text([older.id, "released"])
    expect(page.get_by_role("link", name=older.id)).to_be_focused()


def test_users_text_stays_text(yard, visit):
    client = yard.fake().start().client
    lease = client.acquire("small", metadata={"note": MARKUP + "\u202egnp.exe"})
    client.hold_node(lease.nodes[0].id, reason=MARKUP)
    client.pause_provider("sandbox", reason=MARKUP)
    page = visit(yard)
    for place in ("overview", "nodes", "events", "leases", f"leases?show={lease.id}"):
        page.goto(f"{yard.url}/#{place}")
        expect(page.locator("h1")).to_have_text(place.partition("?")[0].title())
        expect(page.locator("aside" if "show" in place else "main")).to_contain_text(MARKUP)
        expect(page.locator(".body :is(img, script)")).to_have_count(0)
    expect(page.locator("aside")).to_contain_text("\\u202egnp.exe")


def test_it_says_when_the_server_is_away_and_picks_up_again(yard, page):
    yard.fake().start().client.acquire("small")
    page.goto(f"{yard.url}/#leases")
    page.get_by_label("Keep the token").check()
    page.get_by_label("Token", exact=True).fill(yard.token)
    page.keyboard.press("Enter")
    expect(rows(page)).to_have_count(1)
    yard.kill()
    expect(page.get_by_role("alert")).to_contain_text("Not live: the server does not answer.")
    expect(rows(page)).to_have_count(1)

    # A stand-in for a replica that does not lead.
    standby = {"code": "unavailable", "detail": "this server is a standby"}
    page.route("**/page/api/*", lambda route: route.fulfill(status=503, json=standby))
    expect(page.get_by_role("alert")).to_contain_text("Not live: this server is a standby.")
    page.unroute("**/page/api/*")

    yard.restart().client.acquire("small")
    expect(rows(page)).to_have_count(2)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_it_rests_between_requests_and_makes_none_while_hidden(yard, visit, page):
    client = yard.fake().start().client
    visit(yard, "leases")
    expect(page.locator("main")).to_contain_text("No leases")
    page.evaluate(NOTE_REQUESTS)
    for count in (1, 2, 3):
        client.acquire("small")
        expect(rows(page)).to_have_count(count)
    set_hidden(page, True)
    times = page.evaluate("requestTimes")
    assert min(after - before for before, after in itertools.pairwise(times)) > 990

    client.acquire("small")
    page.wait_for_timeout(1500)
    assert (page.evaluate("requestTimes"), rows(page).count()) == (times, 3)
    set_hidden(page, False)
    expect(rows(page)).to_have_count(4)


def test_of_ten_thousand_nodes_one_page_is_drawn_and_any_is_found(yard, visit):
    provider = {"driver": "fake", "workers": 64, "labels": {"small": {}}}
    provider["limits"] = {"instances": 10_000}
    yard.configure({"big": provider}, labels={"small": {"min-ready": 10_000}}).start()
    eventually(lambda: yard.client.status().nodes["ready"] == 10_000, patience=110)
    nodes = list(yard.client.nodes())
    page = visit(yard, "nodes")
    expect(page.get_by_label("Pages")).to_contain_text("1 to 50 of 10,000")
    page.keyboard.press("n")
    expect(rows(page).first).to_contain_text(nodes[-51].id)
    assert page.locator("*").count() < 1_500

    page.get_by_role("searchbox").fill(nodes[4321].id)
    expect(rows(page)).to_have_count(1)
    lease = yard.client.acquire({"small": 80})
    page.goto(f"{yard.url}/#nodes?show={lease.id}")
    expect(page.locator("aside")).to_contain_text("and 30 more nodes")

    for count in range(9_990, 9_995):
        yard.client.create_lease({"small": count})
    page.goto(f"{yard.url}/#queue")
    expect(rows(page)).to_contain_text(["is short of instances"] * 5)
    rows(page).last.get_by_role("link").first.click()
    expect(page.locator("aside")).to_contain_text("4 leases are ahead of it")
