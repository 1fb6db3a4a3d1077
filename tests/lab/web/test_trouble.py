"""Trouble must not look healthy. Each test has a provider of its own on one server."""

import json
import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from nodeyard_fake import FakeCloud
from tests.lab.web.browser import MARKUP, TOO_WIDE, rows
from tests.support.processes import Yard, eventually

HOSTS = {f"h{n}": {"capacity": {"cores": 8, "memory": "16GiB"}} for n in (1, 2, 10)}


def fake(name, labels, **options):
    section = {"driver": "fake", "poll-interval": "0.05s", "idle-poll-interval": "0.2s"}
    return section | {"options": {"directory": name} | options, "labels": labels}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    providers = {
        "stuck": fake("stuck", {"db": {}}, hosts=HOSTS, faults={"failed-migration": 1}),
        "shaky": fake("shaky", {"app": {}}, hosts=HOSTS, faults={"failed-migration": 1}),
        "metal": fake("metal", {"web": {}}, hosts=HOSTS),
        "east": fake("east", {"booted": {"image": "debian"}}),
        "west": fake("west", {"plain": {}}),
        "lost": fake("lost", {"worker": {"joins": True}}, faults={"never-joins": 1}),
    }
    images = {
        "debian": {"providers": ["east"], "format": "raw"},
        "spare": {"providers": ["west"], "format": "raw"},
    }
    cluster = {"manager": "lost", "label": "worker", "min-size": 1, "join-timeout": "1s"}
    with closing(Yard(tmp_path_factory.mktemp("trouble"))) as yard:
        yard.configure(providers, images=images, clusters={"builds": cluster}).start()
        (disk := yard.directory / "disk.raw").write_bytes(b"boots" * 1000)
        for name in images:
            yard.client.add_image(name, disk)
        yield yard


def ready_stack(site, name, label):
    nodes, apart = (
        {label: {"label": label, "count": 2}},
        {"type": "diversity", "level": "host", "members": [label]},
    )
    site.client.apply_stack({"name": name, "nodes": nodes, "groups": {"apart": apart}})
    return site.client.get_stack(name, wait=60).members


def test_a_held_member_and_a_failed_move_stand_out(site, visit):
    first, _ = ready_stack(site, "shop", "db")
    site.client.hold_node(first.node.id, reason="a look at its disk")
    site.client.migrate_member("shop", "db-1")
    card = visit(site, "stacks").get_by_role("article", name="Stack shop")
    for text in ("db-0 held", "db-1 move failed"):
        expect(card.get_by_role("link", name=text)).to_have_class("member aside")
    expect(card.locator("header")).to_contain_text("2 warnings")
    expect(card.locator(".trouble")).to_contain_text(["a look at its disk", "db-1: its move to"])
    assert "db-1 (its move to host" in site.cli("stack", "list").stdout


def test_a_stacks_alarm_names_the_member_that_keeps_failing(site, visit):
    first, _ = ready_stack(site, "blog", "app")
    site.client.migrate_member("blog", "app-1")
    eventually(lambda: "failed" in (site.client.get_stack("blog").members[1].reason or ""))
    site.client.disable_host(first.host, provider="shaky", evacuate=True)
    alarm = visit(site).locator(".alarm", has_text="stack blog")
    expect(alarm).to_contain_text("app-0 keeps failing")

    # The next move never ends, so that the page shows what the alarm says during an attempt.
    config = json.loads(site.config.read_text())
    config["providers"]["shaky"]["options"]["migration-time"] = "1h"
    site.config.write_text(json.dumps(config))
    site.reload()
    page = alarm.page
    page.goto(f"{site.url}/#stacks?search=blog")
    expect(page.locator(".member", has_text="app-0")).to_contain_text("\u2192")
    expect(page.locator(".trouble").first).to_contain_text("app-0 keeps failing")


def test_an_unchecked_image_is_not_shown_as_ready(site, visit):
    page = visit(site, "images?search=spare")
    expect(rows(page).locator(".badge")).to_have_text(["unchecked", "unchecked"])
    expect(rows(page)).to_contain_text(["so it was not checked"])
    assert re.search(r"west +unchecked", site.cli("image", "list", "spare").stdout)


def test_an_image_that_a_provider_lacks_is_not_shown_as_ready(site, visit):
    page = visit(site, "images?search=debian")
    expect(rows(page).locator(".badge")).to_have_text(["ready", "ready"])
    config = json.loads(site.config.read_text())
    config["images"]["debian"]["providers"].append("west")
    site.config.write_text(json.dumps(config))
    site.reload()
    expect(rows(page).locator(".badge")).to_have_text(["degraded", "ready", "missing"])
    assert site.client.get_image("debian", 1).reason == "it is missing from west"


def test_a_cluster_that_cannot_grow_is_an_alarm(site, visit):
    page = visit(site)
    expect(page.locator(".alarm", has_text="cluster builds")).to_contain_text("it cannot grow")
    page.goto(f"{site.url}/#clusters")
    expect(page.locator("article header .badge")).to_have_text("degraded")
    expect(page.locator("article .trouble")).to_contain_text("did not join within 1s")


def test_hosts_show_their_trouble_and_their_use_and_lead_to_their_nodes(site, visit):
    (node,) = site.client.acquire("web", host="h1").nodes
    site.client.acquire("web", host="h10")
    site.client.disable_host("h10", provider="metal", reason=MARKUP)
    FakeCloud(directory=site.directory / "metal").kill_host("h2")
    page = visit(site)
    page.keyboard.press("0")
    page.get_by_label("Filter by provider").select_option("metal")
    expect(rows(page).locator(".badge")).to_have_text(["suspect", "disabled", "alive"])
    expect(rows(page).nth(1)).to_contain_text(f"disabled: {MARKUP}")
    expect(rows(page).last).to_contain_text("1 GiB of 16 GiB")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.locator("html, .scrolls").evaluate_all(TOO_WIDE) == []
    rows(page).last.get_by_role("link", name="1 node").click()
    expect(page.get_by_role("table", name="Nodes").get_by_role("link")).to_have_text([node.id])
