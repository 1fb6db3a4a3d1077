"""The history is grouped rightly, is bounded, and keeps tenants apart."""

import random

import pytest

from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.usage import history
from nodeyard.model.token_records import Role
from nodeyard.model.usage_records import LeasePart, LeaseUse, NodeUse, Payer, Phase
from nodeyard.util import limits
from nodeyard.util.units import format_time
from tests.support import usage
from tests.support.simulation import provider

DAY = 86_400


@pytest.fixture
def quiet(simulate):
    def start(**bounds):
        sim = simulate(idle_poll_interval="1d", sections={"usage": bounds})
        usage.go_to(sim, 12)
        sim.run(400)  # past the grace period of the config
        return sim

    return start


def record(sim, count=1, tenant="ci", ago=0, wait=1.0, **metadata):
    """Add leases that each had a node for an hour."""

    def add(state):
        time, payer = state.journal.wall - ago - 3600, Payer(tenant=tenant, metadata=metadata)
        part = LeasePart(label="small", count=1, provider="cloud")
        for _ in range(count):
            terms = {"wait": wait, "duration": 3600, "parts": (part,), "priority": 100}
            history.add(state, LeaseUse(id=state.issue_id("l"), time=time, payer=payer, **terms))
            node = {"label": "small", "provider": "cloud", "cores": 1, "price": 0.5}
            history.add(state, NodeUse(time=time, seconds={Phase.BUSY: 3600}, payer=payer, **node))

    sim.do(add)


def stored(sim, prefix="usage/"):
    return sum(len(value) for key, value in sim.store.items.items() if key.startswith(prefix))


def test_every_way_of_grouping_adds_up_to_the_same_total(simulate):
    sim = simulate({"east": provider(["small"]), "west": provider(["large"])})
    sim.active({"small": 2}, tenant="web", metadata={"repo": "a"})
    sim.active({"small": 1, "large": 1}, tenant="db", same_provider=False)
    sim.run(1800)
    expected = {
        "tenant": {"db": (1, 1), "web": (1, 1)},
        "label": {"large": (1, 0.5), "small": (2, 1.5)},
        "provider": {"east": (2, 1.5), "west": (1, 0.5)},
        "metadata.repo": {"a": (1, 1), None: (1, 1)},
        "tenant,provider": {
            ("db", "east"): (1, 0.5),
            ("db", "west"): (1, 0.5),
            ("web", "east"): (1, 1),
        },
    }
    for stage in ("running", "ended", "packed"):
        for by, groups in expected.items():
            found = usage.groups(sim, by)
            assert {k: (v.leases, round(v.node_hours, 2)) for k, v in found.items()} == groups, (
                stage
            )
            assert usage.report(sim, by).total.leases == 2
        for lease in list(sim.state.leases):
            sim.release(lease)
        sim.run(4000 if stage == "ended" else 10)
        sim.restart()
    assert stored(sim, "usage-entries/") == 0


def test_a_period_takes_only_its_part_of_a_nodes_time(quiet):
    sim = quiet()
    record(sim, 200, ago=DAY)
    start = sim.clock.time() - DAY - 3600
    period = {"since": format_time(start + 900), "until": format_time(start + 1800)}
    total = usage.report(sim, **period).total
    assert (total.leases, total.node_hours, total.cost) == (0, pytest.approx(50), pytest.approx(25))
    assert usage.report(sim, since=format_time(start - 1)).total.leases == 200


def test_percentiles_are_within_one_percent(quiet):
    sim, rng = quiet(), random.Random(1)
    waits = sorted(rng.lognormvariate(3, 2) for _ in range(400))
    for wait in waits:
        record(sim, wait=wait)
    total = usage.report(sim).total
    assert (total.wait_p50, total.wait_p95) == pytest.approx((waits[199], waits[379]), rel=0.015)


def test_a_user_sees_only_their_own_tenant(quiet):
    sim, user = quiet(), Caller("ann", Role.USER, "web")
    for tenant in ("web", "db"):
        record(sim, 130, tenant, repo=tenant)
        sim.active(tenant=tenant)
    for by, value in (("tenant", "web"), ("label", "small")):
        assert {k: v.leases for k, v in usage.groups(sim, by, caller=user).items()} == {value: 131}
    assert set(usage.groups(sim, "metadata.repo", caller=user)) == {"web", None}
    with pytest.raises(Refused, match="ann may see only the usage of web"):
        usage.groups(sim, tenant="db", caller=user)
    assert {each.tenant for each in usage.past_leases(sim, caller=user)} == {"web"}


def test_past_its_size_a_tenant_keeps_its_totals_and_costs_no_other_tenant_anything(quiet):
    sim, rng = quiet(**{"max-size": "20KiB"}), random.Random(1)
    record(sim, 125, "quiet", ago=9 * DAY, repo="old")
    for day in reversed(range(10)):
        for _ in range(25):
            record(sim, 5, "noisy", ago=day * DAY, build=rng.randbytes(100).hex())
    assert stored(sim) < 30_000
    assert {k: v.leases for k, v in usage.groups(sim).items()} == {"noisy": 1250, "quiet": 125}
    assert usage.groups(sim, "metadata.repo", tenant="quiet")["old"].leases == 125
    found = usage.report(sim, "metadata.build", tenant="noisy")
    lacking = next(each for each in found.items if each.group == {"metadata.build": "(not kept)"})
    kept = [each for each in usage.past_leases(sim) if each.tenant == "noisy"]
    assert (len(kept) + lacking.leases, found.total.leases) == (1250, 1250)
    assert min(each.time for each in kept) >= found.details_since
    # A day that has only its totals cannot be cut.
    widened = usage.report(sim, since="8d", tenant="noisy")
    assert (widened.since % DAY, widened.total.leases) == (0, 9 * 125)


def test_old_days_go_and_a_wrong_clock_erases_nothing(quiet):
    sim = quiet(keep="5d")
    for _ in range(9):
        sim.run(DAY)
        record(sim, 125)
    assert len(usage.groups(sim, "day")) == 6
    assert len({key.split("/")[1] for key in sim.store.items if key.startswith("usage/")}) == 6
    sim.clock.jump(3650 * DAY)
    record(sim, 125)
    assert len(usage.groups(sim, "day")) == 6


def test_a_start_reads_no_block_and_memory_holds_few_entries(quiet, monkeypatch):
    sim, read = quiet(), []
    for day in range(20):
        record(sim, 260, ago=day * DAY)
    read_except = sim.store.read_except
    monkeypatch.setattr(
        sim.store, "read_except", lambda it: read.extend(read_except(it)) or iter(read)
    )
    sim.restart()
    assert sum(key.startswith("usage") for key, _ in read) <= history.ENTRIES_IN_BLOCK
    assert len(sim.state.usage.tenants["ci"].entries) < history.ENTRIES_IN_BLOCK
    assert usage.report(sim).total.leases == 5200


def test_pages_of_past_leases_have_each_lease_once_and_in_order(quiet, monkeypatch):
    monkeypatch.setattr(limits, "USAGE_PAGE_ITEMS", 40)
    sim = quiet()
    for ago, tenant in ((0, "a"), (2 * DAY, "b"), (100, "b"), (2 * DAY + 5, "a")):
        record(sim, 130, tenant, ago)
    sim.active()
    found = usage.past_leases(sim)
    assert len({each.id for each in found}) == len(found) == 521
    assert [each.time for each in found] == sorted(each.time for each in found)


def test_too_much_metadata_keeps_the_short_items_and_says_so(simulate):
    sim = simulate()
    sim.release(
        sim.active(metadata={"a": "x" * 1000, "b": "y" * 1001, "c": "z" * 1002, "repo": "app"})
    )
    assert list(usage.groups(sim, "metadata.repo")) == ["app"]
    assert list(usage.groups(sim, "metadata.c")) == ["(not kept)"]


@pytest.mark.parametrize("value", ["{", '{"id": "%s", "data": "AAAA"}'])
def test_a_damaged_block_is_reported_and_the_rest_is_counted(quiet, value):
    sim = quiet()
    record(sim, 250)
    key = next(key for key in sim.store.items if key.endswith("details-0"))
    sim.store.items[key] = value.replace("%s", key.removeprefix("usage/"))
    found = usage.report(sim, "hour")
    assert (found.damaged, found.total.leases) == (1, 125)


def test_bad_questions_are_refused_with_their_cause(quiet, monkeypatch):
    sim = quiet()
    monkeypatch.setattr(limits, "USAGE_GROUPS", 3)
    for number in range(4):
        record(sim, build=str(number))
    for by, terms, cause in (
        ("tennant", {}, "did you mean 'tenant'"),
        ("metadata.", {}, "cannot be grouped"),
        ("day,hour", {}, "not by both"),
        ("metadata.build", {}, "limit of 3 groups"),
        ("tenant", {"since": "30"}, "needs a unit"),
        ("tenant", {"since": "2026-13-01"}, "not a time"),
        ("tenant", {"since": "1d", "until": "2d"}, "the period is empty"),
    ):
        with pytest.raises(Refused, match=cause):
            usage.report(sim, by, **terms)
