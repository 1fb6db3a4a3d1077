"""What befalls a stack behind its back: nothing is lost, and nothing is wrong in silence."""

import pytest

from nodeyard.engine import operators
from nodeyard.engine.stacks import members
from tests.support.stacks import Stacks, hosts, lab, stack

ONE = stack(db=("small", 1))
WITHOUT_H1 = {name: host for name, host in hosts().items() if name != "h1"}


@pytest.fixture
def site(simulate):
    return lambda *args, **more: Stacks(simulate({"lab": lab(*args, **more)}))


def test_a_rule_that_a_change_of_racks_breaks_is_an_alarm_until_it_holds(site):
    yard = site()
    yard.ready(stack(rule="diversity", level="rack", db=("small", 2)))
    yard.sim.cloud.behave(hosts=hosts(rack="r1"))
    yard.settle(state="degraded")
    assert "rack r1 has db-0, db-1" in yard.sim.alarms()["stack"]
    yard.sim.cloud.behave(hosts=hosts())
    yard.settle()


def test_a_member_on_a_host_that_it_may_not_have_is_an_alarm(site):
    yard = site()
    yard.ready(stack(db={"label": "small", "hosts": ["h1"]}))
    yard.sim.cloud.change(yard.server("db").id, host="h2")
    yard.settle(state="degraded")
    assert "db is misplaced: h2 is not one of its candidate hosts" in yard.sim.alarms()["stack"]
    yard.migrate("db")
    yard.settle()
    assert (yard.hosts(), yard.sim.alarms()) == ({"db": "h1"}, {})


@pytest.mark.parametrize("intruder", ["leased", "foreign"])
def test_an_intruder_on_an_exclusive_host_is_an_alarm(site, intruder):
    yard = site()
    sim, (host,) = yard.sim, yard.ready(stack(rule="exclusivity", db=("small", 1))).values()
    if intruder == "leased":
        sim.cloud.change(sim.node_of(sim.active(ttl=7200)).instance_id, host=host)
    else:
        sim.cloud.behave(hosts=hosts(usage={"cores": 1}))
    yard.settle(state="degraded")
    assert "shares it with other instances" in sim.alarms()["stack"]


def test_a_member_that_runs_is_not_replaced_because_its_host_left_the_inventory(site):
    yard = site()
    yard.ready(ONE)
    server = yard.server("db-0")
    yard.sim.cloud.behave(hosts=WITHOUT_H1)
    yard.sim.run(600)
    assert (yard.server("db-0").id, yard.sim.calls("delete")) == (server.id, [])
    assert "db-0 runs on h1, which lab does not list" in yard.sim.alarms()["stack"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_member_is_replaced_if_its_host_died_and_is_no_longer_listed(site, restart):
    yard = site()
    yard.ready(ONE)
    yard.sim.cloud.kill_host("h1")
    yard.sim.cloud.behave(hosts=WITHOUT_H1)
    if restart:
        yard.sim.restart()
    yard.sim.run(300)
    assert (yard.state(), yard.hosts()) == ("ready", {"db-0": "h2"})


def test_a_member_that_stays_out_of_reach_is_an_alarm_where_no_host_can_die(site):
    yard = site(options={"inventory": False})
    (host,) = yard.ready(ONE).values()
    yard.sim.cloud.kill_host(host)
    yard.sim.run(55)
    assert yard.sim.alarms() == {}
    yard.sim.run(60)
    assert f"node delete {yard.node('db-0').id}" in yard.sim.alarms()["stack"]
    yard.sim.do(operators.delete, yard.node("db-0").id)
    yard.settle()


def test_stacks_that_share_an_affinity_group_leave_a_dead_host(site):
    yard = site()
    for name in "ab":
        yard.ready(stack(name, "affinity", named="near", db=("small", 1)))
    yard.sim.cloud.kill_host("h1")
    yard.sim.run(300)
    assert yard.hosts("a") == yard.hosts("b") != {"db-0": "h1"}
    assert (yard.state("a"), yard.state("b")) == ("ready", "ready")


def test_a_member_whose_label_is_gone_holds_up_no_other(site):
    yard = site()
    yard.ready(stack(db=("small", 1), web=("large", 1)))
    yard.sim.reload({"lab": lab(labels={"large": {"cores": 4}})})
    for server in yard.sim.servers():
        yard.sim.cloud.vanish(server.id)
    yard.sim.run(300)
    assert yard.node("web-0").state == "in-use"
    assert "no place for db-0: provider lab does not make" in yard.sim.alarms()["stack"]


def test_a_host_that_dies_during_a_move_leaves_no_booking_on_the_target(site):
    yard = site(options={"migration_time": "5m"})
    yard.ready(ONE)
    yard.migrate("db-0")
    yard.sim.run(5)
    old = yard.server("db-0")
    yard.sim.cloud.kill_host("h1")
    yard.sim.run(100)
    assert yard.booked() == {"h1": 1, "h2": 2}
    yard.sim.cloud.change(old.id, moving_to=None)  # the provider gives the move up
    yard.sim.run(100)
    assert yard.booked() == yard.used() == {"h1": 1, "h2": 1}


def test_a_member_that_needs_no_place_any_more_stops_saying_that_it_has_none(site):
    yard = site(hosts(2))
    yard.ready(stack(db=("large", 2)))
    yard.disable("h1", evacuate=True)
    yard.settle(state="degraded")
    yard.enable("h1")
    state = yard.sim.state
    assert members.standing(state, state.stacks["shop"], "db-0") == ("ready", "")
