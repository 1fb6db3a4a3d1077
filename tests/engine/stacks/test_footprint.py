"""What a stack takes of hosts counts against its tenant's limits."""

import pytest

from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.model.token_records import Role
from tests.support.stacks import Stacks, hosts, lab, stack

RED = Caller("ci", Role.USER, "red")


@pytest.fixture
def site(simulate):
    sections = {"tenants": {"red": {"limits": {"cores": 10}}}}
    return Stacks(simulate({"lab": lab(hosts(cores=8))}, sections=sections))


def with_cores(cores, count=1):
    return stack(db={"label": "small", "count": count, "resources": {"cores": cores}})


def cores_used(site):
    return site.sim.state.used.get("red", {}).get("cores", 0)


@pytest.mark.parametrize(
    "too_much",
    [with_cores(6, count=2), stack(rule="exclusivity", db=("large", 3))],
    ids=["resources", "exclusivity"],
)
def test_a_stack_that_would_pass_the_limit_is_refused_whole(site, too_much):
    with pytest.raises(Refused, match=r"more cores.*the limit of tenant red leaves 10"):
        site.apply(too_much, caller=RED)
    assert (site.sim.state.stacks, cores_used(site)) == ({}, 0)


def test_two_exclusive_hosts_count_whole_though_their_members_are_small(site):
    data = stack(rule="exclusivity", db=("small", 2))
    data["groups"]["apart"] = {"type": "diversity", "level": "host", "members": ["db"]}
    with pytest.raises(Refused, match="needs 16 more cores, counting its `resources` and excl"):
        site.apply(data, caller=RED)


@pytest.mark.parametrize(
    "data",
    [with_cores(8), stack(rule="exclusivity", db=("small", 1))],
    ids=["resources", "exclusivity"],
)
def test_the_tenants_leases_get_only_the_rest_until_the_stack_is_deleted(site, data):
    sim = site.sim
    site.apply(data, caller=RED)
    site.settle()
    sim.restart()
    sim.run(5)
    assert cores_used(site) == 8
    waiting = sim.lease("large", tenant="red")
    sim.run(60)
    assert "its stacks' `resources` and exclusive hosts (7)" in sim.explain(waiting)

    site.delete()
    sim.until_state(waiting, "active")
    assert cores_used(site) == 4


def test_a_stack_at_the_limit_can_grow_on_its_own_host_and_is_repaired(site):
    site.apply(stack(rule="exclusivity", db=("small", 1)), caller=RED)
    site.settle()
    site.sim.active({"small": 2}, tenant="red", ttl=86_400)
    data = stack(rule="exclusivity", db=("small", 3))
    data["groups"]["together"] = {"type": "affinity", "level": "host", "members": ["db"]}
    site.apply(data, caller=RED)
    site.settle()
    site.sim.cloud.vanish(site.server("db-0").id)
    site.settle(state="changing")
    site.settle()
    assert cores_used(site) == 10


def test_the_stack_of_a_tenant_that_has_left_is_an_alarm_and_gets_no_new_nodes(site):
    sim = site.sim
    site.apply(stack(db=("small", 2)), caller=RED)
    site.settle()
    sim.sections["tenants"] = {"blue": {}}
    sim.reload({"lab": lab(hosts(cores=8))})
    assert "its tenant red is not in the config" in sim.alarms()["stack"]
    sim.cloud.vanish(site.server("db-0").id)
    sim.run(900)
    assert len(sim.servers()) == 1
