"""Searches, and what lists say of tokens, times and sizes."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from nodeyard.client import Client
from tests.lab.web.browser import rows
from tests.support.processes import Yard

PHONE = {"width": 375, "height": 700}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """Only an unused label mentions `disk`, and the tokens' tenant is the admin's own."""
    labels = {"small": {}, "roomy": {"resources": {"disk": "20GiB"}, "limits": {"disk": "1TiB"}}}
    tenants = {"default": {}, "ci": {}}
    with closing(Yard(tmp_path_factory.mktemp("lists"))) as yard:
        yard.configure({"sandbox": {"driver": "fake", "labels": labels}}, tenants=tenants).start()
        with (
            Client(yard.url, yard.new_token("runner", tenant="default")) as yard.runner,
            Client(yard.url, yard.new_token("sweeper", tenant="default")) as yard.sweeper,
        ):
            yard.leases = [yard.runner.acquire("small", name=f"job-{n}") for n in range(1, 13)]
            # Ids are numbered in order, so one of the next few starts with the first.
            later = (yard.runner.create_lease("small").id for _ in range(200))
            assert any(each.startswith(yard.leases[0].id) for each in later)
            yield yard


def test_a_whole_id_and_a_quoted_word_match_exactly(team, visit):
    page, first = visit(team, "leases"), team.leases[0]
    for search, count in (("job-1", 4), (first.id, 1), ('"job-1', 4), ('"job-1"', 1)):
        page.get_by_role("searchbox").fill(search)
        expect(rows(page)).to_have_count(count)
        expect(rows(page).last).to_contain_text(first.id)


def test_lists_say_whose_token_made_a_lease(team, visit):
    page = visit(team, f"leases?search=job-2&show={team.leases[1].id}")
    expect(page.locator("aside dt:text-is('Made by') + dd")).to_have_text("runner")
    page.keyboard.press("Escape")
    expect(rows(page).get_by_role("cell", name="runner", exact=True)).to_be_visible()
    page.set_viewport_size(PHONE)
    expect(rows(page).get_by_text("by runner")).to_be_visible()


def test_narrow_events_say_who_released_a_lease(team, visit):
    for client in (team.runner, team.sweeper, team.client):
        client.release(team.runner.acquire("small").id)
    page = visit(team, "events?search=lease.released")
    page.set_viewport_size(PHONE)
    told = ["by an admin", "by sweeper, another token of its tenant", "by its holder"]
    expect(rows(page)).to_contain_text(told)
    for number, name in enumerate(["admin", "sweeper", "runner"]):
        expect(rows(page).nth(number).get_by_text(f"by {name}", exact=True)).to_be_visible()


@pytest.mark.parametrize(("ttl", "shown"), [("3h", "3h"), ("150m", "2h 30m"), ("3d", "3d")])
def test_times_are_rounded_to_the_nearest(team, visit, ttl, shown):
    page = visit(team)
    lease = team.client.acquire("small", ttl=ttl)
    page.goto(f"{team.url}/#leases?search={lease.id}")
    expect(rows(page).get_by_role("cell", name=f"in {shown}", exact=True)).to_be_visible()


def test_a_size_has_a_unit_even_if_no_node_uses_the_resource(team, visit):
    meter = visit(team).locator(".meter", has_text="roomy disk")
    expect(meter).to_contain_text("1 TiB free")
