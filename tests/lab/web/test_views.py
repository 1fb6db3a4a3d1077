"""What the page shows of a scene that stands still."""

import re

import pytest
from playwright.sync_api import expect

from tests.lab.web.browser import TOO_WIDE, WORST_CONTRAST, button, rows

SIGNS = {
    "overview": "2 leaks to be cleaned up",
    "queue": "cloud-east is short of cores",
    "leases": "pipeline=4810",
    "nodes": "the linker crashed here",
    "jobs": "No jobs",
    "stacks": "9 members on lab",
    "clusters": "5 of 5 workers",
    "images": "debian:1",
    "events": "lease.pending",
    "hosts": "metal-6",
    "runners": "No runner pools",
}
# Press j down the rows and k back up, and note which row has the focus after each key.
WALK = """stops => {
  const keys = [...stops.map(() => "j"), ...stops.slice(1).map(() => "k")];
  return [stops.length, keys.map((key) => {
    document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    return stops.findIndex((stop) => stop.contains(document.activeElement));
  })];
}"""


def each_view(page, yard):
    for view, sign in SIGNS.items():
        page.goto(f"{yard.url}/#{view}")
        expect(page.locator("h1")).to_have_text(view.title())
        expect(page.locator("main")).to_contain_text(sign)
        yield view


def test_quota_bars_show_ours_leaked_and_foreign_to_scale(scene, visit):
    card = visit(scene).get_by_role("article", name="Provider cloud-east")
    told = "cores: 86 used by Nodeyard, 16 leaked, 44 foreign, 14 free, quota 160"
    bar = card.get_by_role("img", name=told)
    core = bar.bounding_box()["width"] / 160
    drawn = [bar.locator(f".{kind}").bounding_box() for kind in ("ours", "leaked", "foreign")]
    assert [round(box["width"] / core) for box in drawn] == [86, 16, 44]
    expect(card).to_contain_text("284 GiB · 164 GiB free")


def test_tenants_show_their_use_and_lead_to_their_leases(scene, visit):
    page = visit(scene)
    card = page.get_by_role("article", name="Tenant research")
    expect(card.get_by_role("img", name="cores: 32 of 64")).to_be_visible()
    card.get_by_role("link", name="Leases").click()
    expect(rows(page)).to_contain_text(["4 \u00d7 large"])
    expect(rows(page)).to_have_count(1)


def test_alarms_show_on_the_overview_and_in_the_title(scene, visit):
    page, alarms = visit(scene), scene.client.status().alarms
    assert alarms
    expect(page.locator(".alarm .grows")).to_have_text([alarm.message for alarm in alarms])
    expect(page).to_have_title(re.compile(rf"\({len(alarms)} alarms?\) Overview"))


def test_each_wait_is_explained_and_leads_to_those_who_hold_the_room(scene, visit):
    page = visit(scene, "queue")
    first, second = scene.client.leases(states=["pending"])
    reasons = ["the lease needs 24", f"the same capacity as {first.id}"]
    expect(rows(page)).to_contain_text(reasons)

    page.get_by_role("link", name=second.id).click()
    expect(page.locator("aside")).to_contain_text(f"1 lease is ahead of it: {first.id}")
    (held,) = scene.client.nodes(states=["held"])
    page.locator("aside").get_by_role("link", name=held.id).click()
    expect(page.locator("aside .history")).to_contain_text("the linker crashed here")

    page.goto(f"{scene.url}/#queue?show=n-none")
    expect(page.locator("aside")).to_contain_text("This lease, node or job does not exist")


def test_a_stack_is_drawn_on_its_hosts(scene, visit):
    page = visit(scene, "stacks")
    expect(page.locator(".member")).to_have_count(9)
    for member in scene.client.get_stack("shop").members:
        rack = page.locator(".rack", has_text=f"rack {member.rack}")
        expect(rack.get_by_role("group", name=f"Host {member.host}")).to_contain_text(member.name)


def test_filters_are_kept_in_the_address(scene, visit):
    page = visit(scene, "nodes")
    page.get_by_label("Filter by provider").select_option("cloud-east")
    page.get_by_label("Filter by label").select_option("small")
    page.get_by_role("link", name="in-use 14").click()
    expect(rows(page)).to_have_count(14)
    page.go_back()
    page.get_by_role("searchbox").fill("Linker here")
    expect(rows(page)).to_have_count(1)
    assert page.url.endswith("#nodes?search=Linker+here&provider=cloud-east&label=small")

    page.reload()
    expect(rows(page)).to_have_count(1)
    expect(page.get_by_role("searchbox")).to_have_value("Linker here")
    expect(page.get_by_label("Filter by label")).to_have_value("small")

    page.get_by_role("searchbox").fill("nothing has this")
    page.get_by_role("link", name="Clear the filters").click()
    expect(rows(page)).to_have_count(40)
    expect(page.get_by_role("searchbox")).to_have_value("")
    expect(page.get_by_label("Filter by label")).to_have_value("")


def test_a_bad_address_is_explained_and_can_be_left(scene, visit):
    page = visit(scene, "nodes?state=reddy")
    expect(page.locator("main")).to_contain_text("unknown state 'reddy'; did you mean 'ready'?")
    page.goto(f"{scene.url}/#constructor")
    expect(page.locator("main")).to_contain_text(SIGNS["overview"])


def test_the_keyboard_reaches_a_detail_and_comes_back(scene, visit):
    page = visit(scene)
    page.keyboard.press("4")
    expect(page.get_by_role("table", name="Nodes")).to_be_visible()
    page.keyboard.type("/cloud-east large")
    expect(rows(page)).to_have_count(7)
    for key in ("Escape", "j", "j", "j", "k"):
        page.keyboard.press(key)
    link = rows(page).nth(1).get_by_role("link").first
    expect(link).to_be_focused()

    page.keyboard.press("Enter")
    expect(page.get_by_label(f"Detail of {link.inner_text()}")).to_be_focused()
    page.keyboard.press("Escape")
    expect(link).to_be_focused()
    page.keyboard.press("?")
    expect(page.get_by_role("dialog", name="Keys")).to_be_visible()


def test_j_and_k_reach_every_row_of_every_view(scene, visit):
    page = visit(scene)
    for view in each_view(page, scene):
        stops = ".alarm, article, tbody tr" if view == "overview" else "tbody tr, .member"
        count, reached = page.locator(f"main :is({stops})").evaluate_all(WALK)
        assert count > 0 or view in ("jobs", "runners")  # the scene has none
        assert reached == [*range(count), *reversed(range(count - 1))], view


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_enough_contrast(scene, visit, scheme):
    page = visit(scene)
    page.emulate_media(color_scheme=scheme)
    for view in each_view(page, scene):
        ratio, text = page.evaluate(WORST_CONTRAST)
        assert ratio >= 4.5, (view, text)


def test_the_theme_follows_the_system_unless_one_is_chosen(scene, visit):
    page, light, dark = visit(scene), "rgb(245, 246, 248)", "rgb(17, 20, 25)"
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    button(page, "Theme: auto").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_a_narrow_window_needs_no_scrolling_sideways(scene, visit):
    page = visit(scene)
    page.set_viewport_size({"width": 375, "height": 700})
    for view in each_view(page, scene):
        assert page.locator("html, .scrolls, .card").evaluate_all(TOO_WIDE) == [], view
