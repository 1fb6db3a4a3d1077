import random

import pytest

from nodeyard.engine.auth import permissions
from nodeyard.engine.control import admin
from nodeyard.engine.nodes import holds
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.model.token_records import Role
from nodeyard.sdk import add
from nodeyard.util import limits
from tests.support.simulation import provider
from tests.support.stacks import LABELS, Stacks, lab, stack

RED, BLUE = (Caller("ci", Role.USER, tenant) for tenant in ("red", "blue"))


@pytest.fixture
def tenants(simulate):
    def start(providers=None, pools=None, **red):
        red = {key.replace("_", "-"): value for key, value in red.items()}
        sections = {"tenants": {"red": red, "blue": {}}}
        return simulate(providers or {"cloud": provider(LABELS)}, pools, sections=sections)

    return start


def test_a_limit_counts_nodes_on_all_providers_together(tenants):
    both = {name: provider(limits={"instances": 2}) for name in ("east", "west")}
    sim = tenants(both, limits={"instances": 3})
    first, *_, last = [sim.lease(tenant="red") for _ in range(4)]
    sim.run(60)
    assert len(sim.nodes("in-use")) == 3
    assert "Tenant red is short of instances: the lease needs 1, and 0 of its" in sim.explain(last)
    sim.release(first)
    sim.until_state(last, "active")


def test_a_tenant_at_its_limit_holds_nobody_else_up(tenants):
    sim = tenants({"cloud": provider(limits={"instances": 3})}, limits={"instances": 2})
    sim.active(tenant="red")
    waiting = sim.lease({"small": 2}, tenant="red", priority=0)
    sim.active({"small": 2}, tenant="blue")
    behind = sim.lease(tenant="blue")
    assert sim.state_of(waiting) == "pending"
    assert "No lease is ahead of it." in sim.explain(behind)


def test_a_tenants_large_lease_is_not_starved_by_its_small_ones(tenants):
    sim = tenants(limits={"cores": 4})
    first = sim.active(tenant="red")
    large, later = sim.lease("large", tenant="red"), sim.lease(tenant="red")
    sim.run(60)
    assert sim.states_of(large, later) == ["pending", "pending"]
    sim.release(first)
    sim.until_state(large, "active")
    assert sim.state_of(later) == "pending"


def test_a_lease_past_the_limit_itself_is_refused_at_once(tenants):
    with pytest.raises(Refused, match="it needs 8 cores, and the limit of tenant red is 4"):
        tenants(limits={"cores": 4}).lease({"large": 2}, tenant="red")


def test_a_lease_goes_where_its_tenant_can_afford_it(tenants):
    dear, cheap = (provider({"small": {"cores": n}}, priority=10 - n) for n in (4, 1))
    sim = tenants({"dear": dear, "cheap": cheap}, limits={"cores": 2})
    assert sim.node_of(sim.active(tenant="red")).provider == "cheap"


def test_warm_nodes_count_once_they_are_handed_over(tenants):
    sim = tenants(pools={"small": {"min-ready": 3}}, limits={"instances": 1})
    sim.until(lambda: len(sim.nodes("ready")) == 3)
    assert sim.states_of(sim.lease(tenant="red"), sim.lease(tenant="red")) == ["active", "pending"]


def test_a_held_node_counts_even_after_its_lease_is_forgotten(tenants):
    sim = tenants(limits={"instances": 1})
    node = sim.node_of(lease := sim.active(tenant="red"))
    sim.do(holds.hold, node.id, "for a look", 3 * 86_400)
    sim.release(lease)
    sim.restart(downtime=2 * 86_400)
    waiting = sim.lease(tenant="red")
    sim.run(60)
    assert lease not in sim.state.leases
    assert f"Held by: held node {node.id} (1)" in sim.explain(waiting)
    sim.do(admin.delete, node.id)
    sim.until_state(waiting, "active")


def test_a_reload_changes_limits_for_those_who_wait_and_ends_no_lease(tenants):
    sim = tenants(limits={"instances": 2})
    held = sim.active({"small": 2}, tenant="red")
    pair, single = sim.lease({"small": 2}, tenant="red"), sim.lease(tenant="red")
    sim.sections["tenants"]["red"] = {"limits": {"instances": 1}}
    sim.reload({"cloud": provider(LABELS)})
    sim.run(301)
    assert sim.states_of(held, pair, single) == ["active", "failed", "pending"]
    sim.sections["tenants"]["red"] = {}
    sim.reload({"cloud": provider(LABELS)})
    sim.until_state(single, "active")


@pytest.mark.parametrize("restarts", [False, True])
def test_no_renewal_takes_a_lease_past_its_tenants_longest(tenants, restarts):
    sim = tenants(longest_lease="1h")
    red, blue = sim.active(tenant="red"), sim.active(tenant="blue")
    sim.run(1800)
    if restarts:
        sim.restart()
    for lease in (red, blue):
        sim.renew(lease)
    sim.run(1799)
    assert sim.state_of(red) == "active"
    sim.run(2)
    assert sim.states_of(red, blue) == ["expired", "active"]
    assert "longest-lease limit of 1h" in sim.reason_of(red)


def test_a_users_lease_waits_rather_than_use_a_provider_for_admins(tenants):
    closed, shared = provider(admins_only=True, priority=1), provider(limits={"instances": 1})
    sim = tenants({"closed": closed, "shared": shared}, {"small": {"min-ready": 1}})
    sim.run(10)
    first = sim.active(tenant="red", restricted=True)
    second = sim.lease(tenant="red", restricted=True)
    sim.restart()
    sim.run(60)
    assert (sim.node_of(first).provider, sim.state_of(second)) == ("shared", "pending")
    assert sim.node_of(sim.active(tenant="red")).provider == "closed"


def test_an_explanation_names_nothing_of_another_tenants(tenants):
    sim = tenants({"cloud": provider(limits={"instances": 1})})
    theirs = [sim.active(tenant="blue"), sim.lease(tenant="blue", priority=50)]
    own = sim.lease(tenant="red")
    assert all(each in sim.explain(own) for each in theirs)
    told = sim.explain(own, RED)
    assert not any(each in told for each in theirs)
    assert "ahead of it: another tenant's lease (priority 50)" in told
    assert "Held by: other tenants (1)" in told


def test_a_stack_is_booked_within_its_tenants_limit_or_not_at_all(tenants):
    sim = tenants({"cloud": lab()}, limits={"instances": 3})
    sim.active(tenant="red")
    stacks = Stacks(sim)
    with pytest.raises(Refused, match="3 more instances, and the limit of tenant red leaves 2"):
        stacks.apply(stack(web=("small", 3)), caller=RED)
    stacks.apply(stack(web=("small", 2)), caller=RED)
    stacks.settle()
    stacks.apply(stack(db=("small", 2)), caller=RED)  # what goes makes room
    stacks.settle()
    assert {node.tenant for node in sim.nodes("in-use")} == {"red"}


def test_an_admins_change_leaves_a_stack_with_its_tenant(tenants):
    stacks = Stacks(sim := tenants({"cloud": lab()}))
    stacks.apply(stack(web=("small", 1)), caller=RED)
    stacks.ready(stack(web=("small", 2)))
    assert [node.tenant for node in sim.nodes()] == ["red", "red"]


def test_a_stack_is_no_way_round_the_longest_lease_or_a_closed_provider(tenants):
    with pytest.raises(Refused, match="tenant red may not have stacks"):
        Stacks(tenants(longest_lease="1h")).apply(stack(web=("small", 1)), caller=RED)
    sim = tenants({"closed": lab(admins_only=True), "shared": lab()})
    with pytest.raises(Refused, match="only admins may have nodes of closed"):
        Stacks(sim).apply(stack(web=("small", 1)) | {"provider": "closed"}, caller=RED)


@pytest.mark.parametrize("seed", range(8))
def test_whatever_happens_the_limit_holds_and_every_lease_is_served(tenants, seed):
    chance, limit = random.Random(seed), {"instances": 4, "cores": 9}
    east = provider(LABELS, {"boot-time": "2s"}, limits={"cores": 8}, launch_retries=50)
    west = provider({"small": {"cores": 2}}, limits={"instances": 3})
    sim = tenants({"east": east, "west": west}, {"small": {"min-ready": 2}}, limits=limit)

    def check():
        costs = (n.cost for n in sim.nodes() if n.tenant == "red" and n.state != "deleting")
        used = add(*costs)
        assert used == sim.state.used.get("red", {})
        assert all(used.get(name, 0) <= limit[name] for name in limit), sim.trace()

    def release_the_active(share):
        for lease in asked:
            if sim.state_of(lease) == "active" and chance.random() < share:
                sim.release(lease)

    sim.checks.append(check)
    asked = []
    for _ in range(30):
        nodes = chance.choice(["small", "large", {"small": 3}, {"small": 1, "large": 1}])
        terms = {"priority": chance.randrange(3), "same_provider": chance.random() < 0.7}
        asked.append(sim.lease(nodes, tenant=chance.choice(["red", "red", "blue"]), **terms))
        if (launching := sim.nodes("launching")) and chance.random() < 0.3:
            sim.do(admin.delete, chance.choice(launching).id)
        if chance.random() < 0.1:
            sim.restart()
        sim.run(chance.random() * 3)
        release_the_active(0.3)
    for _ in range(120):
        sim.run(10)
        release_the_active(1)
    waiting = [sim.explain(each) for each in asked if sim.state_of(each) != "released"]
    assert not waiting, "\n".join(waiting)


def test_a_tenant_that_leaves_the_config_is_not_freed_of_its_limits(tenants):
    sim = tenants(limits={"instances": 1})
    held, waiting = sim.active(tenant="red"), sim.lease(tenant="red", restricted=True)
    del sim.sections["tenants"]["red"]
    sim.reload({"cloud": provider(LABELS)})
    sim.run(301)
    assert sim.states_of(held, waiting) == ["active", "failed"]
    assert len(sim.calls("create server")) == 1
    with pytest.raises(Refused, match="tenant red is not in the config"):
        permissions.authorize_hold(sim.state, RED, sim.node_of(held).id, 60)


def test_a_waiting_lease_is_not_served_once_its_tenant_has_lost_the_label(tenants):
    cloud = {"cloud": provider(LABELS, limits={"instances": 1})}
    sim = tenants(cloud)
    holder, waiting = sim.active(tenant="blue"), sim.lease("large", tenant="red", restricted=True)
    sim.sections["tenants"]["red"] = {"labels": ["small"]}
    sim.reload(cloud)
    sim.release(holder)
    sim.until_state(waiting, "failed")
    assert sim.reason_of(waiting) == "tenant red may no longer have the label large"


def test_a_cheap_provider_that_is_too_small_costs_a_lease_no_turn(tenants):
    tiny = provider(limits={"instances": 1}, priority=200)
    sim = tenants({"cloud": provider({"small": {"cores": 4}}), "tiny": tiny}, limits={"cores": 8})
    first, pair = sim.active(tenant="red"), sim.lease({"small": 2}, tenant="red")
    later = sim.lease(tenant="red")
    sim.run(60)
    assert "Tenant red is short of cores" in sim.explain(pair)
    sim.release(first)
    sim.until_state(pair, "active")
    assert sim.state_of(later) == "pending"


def test_one_tenant_cannot_fill_the_queue(tenants, monkeypatch):
    monkeypatch.setattr(limits, "PENDING_OF_TENANT", 2)
    sim = tenants(limits={"instances": 1})
    sim.active(tenant="red")
    first, _ = (sim.lease(tenant="red", restricted=True) for _ in range(2))
    sim.restart()
    with pytest.raises(Refused, match="2 pending leases of one tenant"):
        sim.lease(tenant="red", restricted=True)
    sim.active(tenant="blue", restricted=True)
    sim.release(first)
    sim.lease(tenant="red", restricted=True)


def test_a_node_that_changes_hands_does_not_name_its_first_lease(tenants):
    sim = tenants({"cloud": provider(options={"boot-time": "60s"}, limits={"instances": 1})})
    theirs = sim.lease(tenant="blue")
    sim.run(5)
    own = sim.lease(tenant="red")
    sim.release(theirs)
    assert theirs not in sim.explain(own, RED) + sim.explain(sim.node_of(own).id, RED)


def test_a_stack_has_its_tenants_priority_and_is_repaired_past_its_waiting_leases(tenants):
    sim = tenants({"cloud": lab()}, limits={"instances": 4}, best_priority=500)
    stacks = Stacks(sim)
    stacks.apply(stack(web=("small", 3)), caller=RED)
    stacks.settle()
    assert {lease.request.priority for lease in sim.state.leases.values()} == {500}
    sim.lease({"small": 3}, tenant="red", priority=500)
    sim.do(admin.delete, stacks.node("web-0").id)
    sim.run(60)
    assert stacks.state() == "ready"


def test_a_named_group_is_a_tenants_own(tenants):
    stacks = Stacks(tenants({"cloud": lab()}))
    stacks.apply(stack("payroll", "exclusivity", named="vault", db=("small", 1)), caller=BLUE)
    stacks.settle("payroll")
    beside = {"label": "small", "hosts": list(stacks.hosts("payroll").values())}
    with pytest.raises(Refused, match="cannot be placed") as refusal:
        stacks.apply(stack("mine", "exclusivity", named="vault", web=beside), caller=RED)
    assert "payroll" not in str(refusal.value)
    stacks.apply(stack("theirs", "exclusivity", named="vault", web=beside), caller=BLUE)
    stacks.apply(stack("mine", "diversity", named="vault", web=("small", 2)), caller=RED)


def test_tenants_share_no_group_that_the_provider_keeps(tenants):
    stacks = Stacks(sim := tenants())
    for name, caller in (("a", RED), ("b", RED), ("c", BLUE)):
        stacks.apply(stack(name, "diversity", named="apart", web=("small", 1)), caller=caller)
    a, b, c = (each.record.groups["rule"].id for each in sim.state.stacks.values())
    assert a == b != c


def test_a_user_cannot_take_a_whole_zone(tenants):
    with pytest.raises(Refused, match="only admins may reserve a whole zone"):
        Stacks(tenants({"cloud": lab()})).apply(
            stack("mine", "exclusivity", "zone", web=("small", 1)), caller=RED
        )
