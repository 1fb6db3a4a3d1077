"""Repairing a stack after faults, and raising an alarm when it cannot be repaired."""

import pytest

from nodeyard.engine.control import admin
from nodeyard.engine.nodes import holds
from nodeyard.engine.stacks import members
from nodeyard.engine.state.calls import Launch
from nodeyard.engine.state.errors import Refused
from tests.support.stacks import APART, distinct, hosts, lab, stack

ONE = stack(db=("small", 1))
WITHOUT_H1 = {name: host for name, host in hosts().items() if name != "h1"}


def test_a_rule_that_a_change_of_racks_breaks_is_an_alarm_until_it_holds(site):
    yard = site()
    yard.ready(stack(rule="diversity", level="rack", db=("small", 2)))
    yard.sim.cloud.behave(hosts=hosts(rack="r1"))
    yard.settle(state="degraded")
    assert "rack r1 has db-0, db-1" in yard.sim.alarms()["stack"]
    yard.sim.cloud.behave(hosts=hosts())
    yard.settle()


def test_a_stopped_member_keeps_its_disk_and_is_an_alarm_until_it_runs_again(site):
    yard = site()
    yard.ready(ONE)
    server = yard.server("db-0")
    yard.sim.cloud.change(server.id, stopped=True)
    yard.sim.run(3600)
    assert "db-0 has been stopped for 1m" in yard.sim.alarms()["stack"]
    yard.sim.cloud.change(server.id, stopped=False)
    yard.settle()
    assert (yard.server("db-0").id, yard.sim.alarms()) == (server.id, {})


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
    yard.sim.do(admin.delete, yard.node("db-0").id)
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
    assert "cannot place db-0: provider lab does not make" in yard.sim.alarms()["stack"]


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


def test_a_dead_hosts_member_comes_back_elsewhere_and_the_old_one_goes_when_it_returns(site):
    yard = site()
    before = yard.ready(APART)
    old = yard.server("db-1")
    yard.sim.cloud.kill_host(old.host)
    yard.sim.run(60)
    assert (yard.state(), yard.hosts()) == ("degraded", before)
    yard.settle()
    assert distinct(yard.hosts())
    assert [m for m, host in yard.hosts().items() if host != before[m]] == ["db-1"]
    yard.sim.run(3600)
    yard.sim.cloud.revive_host(old.host)
    yard.sim.run(70)
    assert (len(yard.sim.servers()), yard.sim.alarms()) == (3, {})
    assert yard.booked() == yard.used()


def test_a_member_with_nowhere_to_go_is_kept_in_case_its_host_returns(site):
    yard = site(hosts(3))
    yard.ready(APART)
    old = yard.server("db-1")
    yard.sim.cloud.kill_host(old.host)
    yard.sim.run(3600)
    assert "cannot place db-1" in yard.sim.alarms()["stack"]
    yard.sim.cloud.revive_host(old.host)
    yard.settle()
    assert (yard.server("db-1").id, yard.sim.calls("delete")) == (old.id, [])


def test_as_many_lost_members_come_back_as_there_is_room_for(site):
    yard = site(hosts(2))
    yard.ready(stack(web={"label": "small", "count": 4}))
    host = yard.hosts()["web-0"]
    yard.sim.active({"small": 2}, host="h2" if host == "h1" else "h1", ttl=7200)
    yard.sim.cloud.kill_host(host)
    yard.sim.run(600)
    assert sum(each != host for each in yard.hosts().values()) == 2


@pytest.mark.parametrize("loss", ["vanishes", "deleted", "released"])
def test_a_lost_member_is_replaced(site, loss):
    yard = site()
    yard.ready(APART)
    old = yard.node("db-0")
    if loss == "vanishes":
        yard.sim.cloud.vanish(yard.server("db-0").id)
    elif loss == "deleted":
        yard.sim.do(admin.delete, old.id)
    else:
        yard.sim.release(old.lease)
    yard.sim.run(120)
    assert (yard.state(), len(yard.sim.servers())) == ("ready", 3)
    assert yard.node("db-0").id != old.id
    assert distinct(yard.hosts())


def test_a_failed_member_gets_time_to_recover_and_a_held_one_is_never_replaced(site):
    yard = site(placement={"dead-after": "5m"})
    yard.ready(APART)
    servers = [yard.server(f"db-{n}") for n in range(3)]
    yard.sim.do(holds.hold, yard.node("db-2").id, "stopped on purpose", 7200)
    for server in servers:
        yard.sim.cloud.change(server.id, fault="it is shut off")
    yard.sim.run(200)
    yard.sim.cloud.change(servers[0].id, fault=None)
    yard.sim.run(1000)
    assert [yard.server(f"db-{n}").id == servers[n].id for n in range(3)] == [True, False, True]


def test_members_that_all_stop_at_once_are_kept_and_the_last_to_return_gets_its_time(site):
    yard = site(placement={"dead-after": "5m"})
    yard.ready(APART)
    servers = [yard.server(f"db-{n}") for n in range(3)]
    for server in servers:
        yard.sim.cloud.change(server.id, fault="it is shut off")
    yard.sim.run(3600)
    assert "3 of the 3 members on lab have failed at once" in yard.sim.alarms()["stack"]
    for server in servers[:2]:
        yard.sim.cloud.change(server.id, fault=None)
    yard.sim.run(200)
    assert {each.id for each in yard.sim.servers()} == {each.id for each in servers}
    yard.sim.run(400)
    assert [yard.server(f"db-{n}").id == servers[n].id for n in range(3)] == [True, True, False]


def test_a_label_that_never_boots_is_an_alarm_and_is_tried_ever_more_slowly(site):
    yard = site(options={"faults": {"boot-failure": 1}})
    yard.apply(stack(db=("small", 1)))
    yard.sim.run(3600)
    assert "db-0 keeps failing" in yard.sim.alarms()["stack"]
    assert len(yard.sim.calls("create server")) < 80
    yard.sim.cloud.behave(faults={})
    yard.settle()
    assert yard.sim.alarms() == {}


def test_a_stack_is_not_repaired_while_the_store_may_be_behind(site):
    yard = site()
    yard.ready(APART)
    backup = yard.sim.backup()
    yard.sim.do(admin.delete, yard.node("db-0").id)
    yard.sim.run(60)
    servers = yard.sim.servers()
    yard.sim.restore(backup)
    yard.sim.run(600)
    assert yard.sim.servers() == servers
    with pytest.raises(Refused, match="suspended"):
        yard.apply(APART)


def test_a_broken_rule_is_shown_while_a_restored_store_is_unconfirmed(site):
    yard = site()
    placed = yard.ready(APART)
    yard.sim.cloud.change(yard.server("db-0").id, host=placed["db-1"])
    yard.settle(state="degraded")
    yard.sim.restore(yard.sim.backup(), noticed=True)
    yard.sim.run(60)
    assert "restored" in yard.sim.alarms()
    assert yard.state() == "degraded"
    assert "a rule is broken" in yard.sim.alarms()["stack"]


def test_a_failed_launch_that_turns_up_on_another_host_does_not_move_its_member(site):
    yard = site(options={"delete-time": "100s"})
    sim = yard.sim
    sim.cloud.behave(faults={"boot-failure": 1})
    yard.apply(ONE)
    sim.until(lambda: sim.nodes("deleting"))
    (failed,) = sim.servers()
    sim.cloud.behave(faults={})
    yard.settle()
    sim.cloud.change(failed.id, host="h4")
    sim.until(lambda: sim.kinds("node.displaced"))
    assert yard.planned() == yard.hosts() != {"db-0": "h4"}


def test_the_alarm_names_the_member_that_keeps_failing_and_not_one_that_failed_once(site):
    yard = site(options={"faults": {"failed-migration": 1}})
    placed = yard.ready(APART)
    yard.migrate("db-2")
    yard.sim.run(60)
    yard.disable(placed["db-0"], evacuate=True)
    told = set()
    yard.sim.checks.append(
        lambda: told.add(yard.sim.alarms().get("stack", "").partition(" keeps")[0])
    )
    yard.sim.run(600)
    assert told == {"", "stack shop: db-0"}
    assert yard.sim.kinds("alarm.cleared") == []
    yard.enable(placed["db-0"])
    yard.settle()


@pytest.mark.parametrize("harm", [{"fault": "it is shut off"}, {"stopped": True}])
def test_a_held_member_that_fails_is_kept_and_is_an_alarm(site, harm):
    yard = site()
    yard.ready(ONE)
    held = yard.node("db-0")
    yard.sim.do(holds.hold, held.id, "a look at its disk", 3600)
    yard.sim.cloud.change(yard.server("db-0").id, **harm)
    yard.sim.run(600)
    assert "db-0 is failing, and is not replaced because" in yard.sim.alarms()["stack"]
    assert yard.node("db-0") is held


def test_a_hold_does_not_hide_a_failed_move(site):
    yard = site(options={"faults": {"failed-migration": 1}})
    yard.ready(ONE)
    yard.migrate("db-0")
    yard.sim.run(60)
    yard.sim.do(holds.hold, yard.node("db-0").id, "a look", 3600)
    _, reason = members.standing(yard.sim.state, yard.sim.state.stacks["shop"], "db-0")
    assert reason.startswith("its node is held: a look; its move to host")


def test_a_member_that_has_a_host_is_not_blamed_for_one_that_has_none(site):
    yard = site(hosts(2), workers=1, call_timeout="1h")
    yard.sim.hangs = lambda call: isinstance(call, Launch)
    yard.apply(stack(rule="diversity", db=("small", 2)))
    kept = yard.sim.state.stacks["shop"]
    yard.sim.cloud.kill_host(yard.planned()["db-0"])
    yard.sim.until(lambda: kept.unplaced)
    assert members.has_not_started(yard.sim.state, kept.lease_of("db-1"))
    assert kept.unplaced.startswith("cannot place db-0:")
