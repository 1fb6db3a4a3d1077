"""Among leases of equal priority, the tenant that uses least of its share goes next."""

import random
from collections import Counter

import pytest

from nodeyard.engine.leases import leases
from nodeyard.engine.state.caller import Caller
from nodeyard.model.records import Request
from nodeyard.model.token_records import Role
from tests.support.simulation import provider
from tests.support.stacks import LABELS, Stacks, hosts, lab, stack

RED = Caller("ci", Role.USER, "red")
WEEK = 7 * 86_400


def ask(sim, tenant, count, nodes="small", **terms):
    return [sim.lease(nodes, tenant=tenant, **terms) for _ in range(count)]


def in_use(sim):
    sim.run(30)
    return Counter(node.tenant for node in sim.nodes("in-use"))


def shared(simulate, shares=None, providers=None, **settings):
    tenants = {name: {"share": share} for name, share in (shares or {}).items()}
    return simulate(providers, sections={"tenants": tenants}, **settings)


@pytest.mark.parametrize("limit", [1, 2])
@pytest.mark.parametrize("at_once", [False, True])
def test_a_flood_delays_another_tenant_by_no_more_than_what_already_runs(simulate, limit, at_once):
    sim = simulate(limits={"instances": limit})
    flood = ask(sim, "red", 20)
    sim.run(30)
    quiet = sim.lease(tenant="blue")
    sim.run(30)
    for lease in flood[: limit if at_once else 1]:
        sim.release(lease)
    sim.until_state(quiet, "active", within=60)
    served = [each.lease for each in sim.kinds("lease.active")]
    assert served.index(quiet) == limit


def test_capacity_is_divided_by_the_shares(simulate):
    sim = shared(simulate, {"red": 1, "blue": 3}, limits={"instances": 8})
    everything = sim.active({"small": 8}, tenant="red")
    red, _ = ask(sim, "red", 10), ask(sim, "blue", 10)
    sim.release(everything)
    assert in_use(sim) == {"red": 2, "blue": 6}
    assert sim.states_of(*red[:3]) == ["active", "active", "pending"]


def test_a_tenant_alone_gets_everything_and_loses_nothing_that_runs(simulate):
    sim = shared(simulate, {"red": 1, "blue": 100}, limits={"instances": 4})
    ask(sim, "red", 4)
    assert in_use(sim) == {"red": 4}
    ask(sim, "blue", 4)
    assert in_use(sim) == {"red": 4}


def test_priority_comes_before_fairness(simulate):
    sim = simulate(limits={"instances": 2})
    first, _ = ask(sim, "red", 2)
    sim.lease(tenant="blue"), sim.lease(tenant="red", priority=1), sim.run(30)
    sim.release(first)
    assert in_use(sim) == {"red": 2}


def test_a_tenant_is_judged_by_its_dominant_resource(simulate):
    """The example of the paper that introduced dominant resource fairness (Ghodsi et al., 2011)."""
    labels = {"a": {"cores": 1, "memory": "4GiB"}, "b": {"cores": 3, "memory": "1GiB"}}
    labels["all"] = {"cores": 9, "memory": "18GiB"}
    sim = simulate(labels=labels, limits={"cores": 9, "memory": "18GiB"})
    everything = sim.active("all")
    ask(sim, "red", 9, "a"), ask(sim, "blue", 9, "b")
    sim.release(everything)
    assert in_use(sim) == {"red": 3, "blue": 2}


@pytest.mark.parametrize("scarce", ["provider", "label"])
def test_having_all_of_a_few_scarce_machines_counts_for_more_than_many_others(simulate, scarce):
    two = {"limits": {"instances": 2}}
    cloud = provider({"small": {}} | ({"gpu": two} if scarce == "label" else {}))
    providers = {"cloud": cloud | {"limits": {"instances": 100}}}
    sim = simulate(providers | ({"lab": provider(["gpu"], **two)} if scarce == "provider" else {}))
    sim.active({"small": 10}, tenant="blue")
    first, *_ = ask(sim, "red", 5, "gpu")
    waiting = sim.lease("gpu", tenant="blue")
    sim.run(30)
    sim.release(first)
    sim.until_state(waiting, "active", within=60)


def test_providers_of_one_label_count_together(simulate):
    sim = simulate({name: provider(limits={"instances": 3}) for name in ("east", "west")})
    sim.active({"small": 2}, tenant="red")
    first, *_ = ask(sim, "blue", 9)
    waiting = sim.lease(tenant="red")
    sim.run(30)
    sim.release(first)
    sim.until_state(waiting, "active", within=60)


def test_hosts_are_shared_fairly_where_there_is_no_limit(simulate):
    sim = simulate({"cloud": lab(hosts(1))})
    flood = ask(sim, "red", 12)
    ask(sim, "blue", 12), sim.run(30)
    for lease in flood[:3]:
        sim.release(lease)
    assert in_use(sim) == {"red": 2, "blue": 2}


def stream(sim, tenants, width, rounds, until):
    """Keep `width` small leases of each tenant open, and release the oldest active one in turn."""
    open_leases = {tenant: ask(sim, tenant, width) for tenant in tenants}
    for _ in range(rounds):
        for tenant, own in open_leases.items():
            sim.run(10)
            if until():
                return True
            if sim.state_of(own[0]) == "active":
                own.append(sim.lease(tenant=tenant))
                sim.run(5)
                sim.release(own.pop(0))
    return False


@pytest.mark.parametrize(("held", "width"), [(0, 12), (3, 12), (3, 2)])
@pytest.mark.parametrize("others", [["blue"], ["blue", "green"]])
@pytest.mark.parametrize("site", [provider(limits={"instances": 12}), lab(hosts(3))])
def test_small_leases_of_other_tenants_do_not_starve_a_large_one(
    simulate, held, width, others, site
):
    sim = simulate({"cloud": site})
    ask(sim, "red", held, ttl=86_400)
    blocker = sim.active(tenant="blue")
    large = sim.lease({"small": 12 - held}, tenant="red")
    sim.clock.advance(1)
    later = sim.lease(tenant="blue")
    sim.run(5)
    sim.release(blocker)
    sim.run(5)

    def is_served():
        if sim.state_of(later) == "active":
            sim.release(later)
        return sim.state_of(large) == "active"

    assert stream(sim, others, width, 30, is_served)


def test_a_large_lease_of_a_tenant_above_its_share_does_not_keep_others_waiting(simulate):
    sim = simulate(limits={"instances": 10})
    sim.active({"small": 6}, tenant="red"), sim.active(tenant="blue")
    sim.lease({"small": 4}, tenant="red")
    ask(sim, "blue", 1), sim.run(10), ask(sim, "blue", 2)
    assert in_use(sim) == {"red": 6, "blue": 4}


def test_a_tenant_cannot_stop_the_others_by_keeping_a_node_and_asking_for_all(simulate):
    sim = simulate(limits={"instances": 10})
    kept = sim.active(tenant="red")
    everything, behind = sim.lease({"small": 10}, tenant="red"), sim.lease(tenant="red")
    others = ask(sim, "blue", 8)
    assert in_use(sim) == {"red": 1, "blue": 8}
    sim.release(kept)
    late = sim.lease(tenant="blue")
    for lease in others:
        sim.release(lease)
    sim.until_state(everything, "active", within=60)
    assert sim.states_of(behind, late) == ["pending", "pending"]


def test_a_lease_behind_its_tenants_own_gets_what_that_one_will_not_need(simulate):
    labels = {"small": {}, "gpu": {"cores": 3, "limits": {"instances": 1}}}
    sim = simulate(
        labels=labels | {"rare": {"cores": 0.5, "limits": {"instances": 1}}}, limits={"cores": 9}
    )
    sim.active("gpu", tenant="red"), sim.active("rare", tenant="blue")
    others = sim.active({"small": 5}, tenant="green")
    sim.lease("rare", tenant="blue"), sim.lease("gpu", tenant="red")
    sim.release(others)
    sim.run(30)
    later = [sim.lease(tenant="red") for _ in range(3)]
    sim.run(30)
    assert sim.states_of(*later) == ["active", "active", "pending"]


def test_a_stack_gets_its_lost_member_back_however_much_its_tenant_uses(simulate):
    site = Stacks(sim := simulate(limits={"instances": 4}))
    site.apply(stack(db=("small", 3)), caller=RED)
    site.settle()
    first, *_ = ask(sim, "blue", 9)
    sim.cloud.vanish(site.server("db-0").id)
    site.settle(state="changing")
    sim.run(30)
    sim.release(first)
    site.settle(within=60)


def test_a_burst_of_launches_does_not_delay_another_tenants_launch(simulate):
    sim = simulate(workers=1)
    sim.checks.clear()
    sim.lease({"small": 200}, tenant="red")
    quiet = sim.node_of(sim.lease(tenant="blue"))
    sim.until(lambda: quiet.progress == "created")
    assert len(sim.calls("create server")) <= 3
    sim.until(lambda: quiet.state == "in-use")
    assert len(sim.nodes("ready")) < 100


def test_an_explanation_says_when_fairness_is_the_cause_and_names_only_what_may_be_seen(simulate):
    sim = simulate(limits={"instances": 4})
    sim.active({"small": 3}, tenant="red"), sim.active(tenant="blue")
    own, theirs = sim.lease(tenant="red"), sim.lease(tenant="blue")
    cause = "Fair share puts other tenants first. Tenant red (share 1) uses 75% of the instances."
    assert f"{cause} Tenant blue (share 1) uses 25% of the instances." in sim.explain(own)
    told = sim.explain(own, RED)
    assert f"{cause} Another waiting tenant uses less for its share." in told
    assert "blue" not in told
    assert theirs not in told
    assert "No lease is ahead of it." in sim.explain(theirs)
    assert "Fair share" not in sim.explain(theirs)


def test_a_reload_changes_the_shares(simulate):
    sim = shared(simulate, {"red": 1, "blue": 1}, limits={"instances": 4})
    everything = sim.active({"small": 4}, tenant="red")
    ask(sim, "red", 4), ask(sim, "blue", 4)
    sim.sections["tenants"]["red"]["share"] = 3
    sim.reload({"cloud": provider(limits={"instances": 4})})
    sim.release(everything)
    assert in_use(sim) == {"red": 3, "blue": 1}


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "sizes"), [(1, [1]), (3, [1]), (11, [1]), (40, [1, 1, 1, 2, 4])])
def test_a_week_gives_each_tenant_node_hours_within_five_percent_of_its_share(
    simulate, limit, sizes
):
    shares, chance = {"red": 1, "blue": 1, "green": 2}, random.Random(limit)
    minutes = {"red": 20, "blue": 90, "green": 45}
    slow = {"poll_interval": "20s", "idle_poll_interval": "2h"}
    sim = shared(simulate, shares, labels=LABELS, limits={"instances": limit}, **slow)
    sim.checks[:] = [sim.check_for_bugs]
    sim.latency = lambda call: 0.0

    def submit(tenant):
        # A lease that is not renewed ends after its ttl, like a job of that length.
        ttl = 60 * minutes[tenant] * chance.uniform(0.5, 1.5) * max(limit / 5, 1)
        request = Request(nodes={"small": chance.choice(sizes)}, ttl=ttl, queue_timeout=WEEK)
        sim.do(leases.create, tenant, request, None)

    def lacks_work():
        queues = sim.state.queue.tenants
        return [name for name in shares if name not in queues or queues[name].size < 4]

    end = sim.now + WEEK
    while sim.now < end:
        for tenant in lacks_work():
            submit(tenant)
        sim.until(lambda: lacks_work() or sim.now >= end, within=WEEK)
    began, hours = {}, Counter()
    for event in sim.events:
        if event.kind == "node.in-use":
            began[event.node] = event
        elif event.kind == "node.deleting" and event.node in began:
            hours[event.tenant] += (event.time - began.pop(event.node).time) / 3600
    for event in began.values():
        hours[event.tenant] += (sim.clock.time() - event.time) / 3600
    print({tenant: round(hours[tenant] / hours.total(), 4) for tenant in shares})
    assert hours.total() > 0.9 * limit * WEEK / 3600
    for tenant, share in shares.items():
        assert hours[tenant] / hours.total() == pytest.approx(share / 4, rel=0.05)


def test_a_better_priority_reserves_even_while_its_tenants_own_nodes_are_in_the_way(simulate):
    sim = simulate(limits={"instances": 4})
    sim.active(tenant="red")
    sim.lease({"small": 4}, tenant="red", priority=1)
    sim.lease(tenant="blue")
    assert in_use(sim) == {"red": 1}


def test_a_lease_behind_its_tenants_own_still_keeps_that_tenants_later_ones_behind_it(simulate):
    labels = {
        "small": {},
        "gpu": {"limits": {"instances": 1}},
        "rare": {"limits": {"instances": 1}},
    }
    sim = simulate(labels=labels, limits={"instances": 4})
    sim.active("gpu", tenant="red"), sim.active("rare", tenant="blue")
    sim.lease("rare", tenant="blue"), sim.lease("gpu", tenant="red")
    sim.lease({"gpu": 1, "small": 2}, tenant="red")
    later = sim.lease(tenant="red")
    sim.run(30)
    assert sim.state_of(later) == "pending"
