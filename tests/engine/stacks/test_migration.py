"""Moving a stack's members, one by one or by evacuating their host."""

from collections import Counter

import pytest

from nodeyard.engine.nodes import holds
from nodeyard.engine.state.errors import Refused
from nodeyard.sdk import DriverError, HostInventory, NoCapacity
from tests.support.simulation import Crash, driver_with
from tests.support.stacks import Stacks, hosts, lab, stack

APART = stack(rule="diversity", db=("large", 2))
SLOW = {"migration_time": "30s", "boot_time": "30s"}


@pytest.fixture
def yard(simulate):
    return Stacks(simulate({"lab": lab(options=SLOW)}))


@pytest.fixture
def rigid(simulate):
    """Its driver cannot move an instance."""
    driver = driver_with("inventory", migrate=HostInventory.migrate)
    return Stacks(simulate({"lab": lab(options=SLOW)}, driver=driver))


def test_a_live_move_keeps_the_instance_the_rules_and_both_bookings(yard):
    before, server = yard.ready(APART), yard.server("db-0")
    excluded, target = sorted({"h1", "h2", "h3", "h4"} - set(before.values()))
    assert yard.migrate("db-0", [excluded]) == {"db-0": "migrate", "db-1": "keep"}
    yard.sim.run(10)
    yard.sim.restart()
    yard.sim.run(10)
    assert yard.booked() == {before["db-0"]: 4, before["db-1"]: 4, target: 4}
    with pytest.raises(Refused, match="moving already"):
        yard.migrate("db-0")
    yard.settle()
    assert (yard.hosts()["db-0"], yard.server("db-0").id) == (target, server.id)
    assert (yard.booked(), len(yard.sim.calls("migrate"))) == (yard.used(), 1)


def test_no_member_is_placed_on_either_host_of_a_diverse_one_that_moves(simulate):
    yard = Stacks(simulate({"lab": lab(hosts(2), SLOW)}))
    yard.ready(stack(rule="diversity", db=("small", 1)))
    yard.migrate("db-0")
    with pytest.raises(Refused, match="cannot be placed"):
        yard.apply(stack(rule="diversity", db=("small", 2)))


@pytest.mark.parametrize("fault", ["fails", "refused", "unanswered", "crash"])
def test_a_move_that_does_not_happen_frees_its_target(yard, fault):
    before, cloud = yard.ready(APART), yard.sim.cloud
    if fault == "fails":
        cloud.behave(faults={"failed-migration": 1})
    elif fault == "refused":
        cloud.behave(live_migration=False)
    else:
        cloud.fail("migrate", Crash() if fault == "crash" else DriverError("time-out"))
    yard.migrate("db-0")
    yard.sim.run(120)
    assert (yard.state(), yard.hosts(), yard.booked()) == ("ready", before, yard.used())
    assert len(yard.sim.kinds("node.move-failed")) == 1


def test_a_move_whose_reply_is_lost_still_ends(yard):
    before = yard.ready(APART)
    yard.sim.cloud.fail("migrate", DriverError("time-out"), after=True)
    yard.migrate("db-0")
    yard.settle()
    assert yard.planned() == yard.hosts() != before


def test_members_that_must_share_a_host_move_together(yard):
    before = yard.ready(stack(rule="affinity", web=("small", 2)))
    assert yard.migrate("web-0") == {"web-0": "migrate", "web-1": "migrate"}
    yard.settle()
    (host,) = set(yard.hosts().values())
    assert (host != before["web-0"], yard.sim.alarms()) == (True, {})


def test_a_member_moves_alone_within_its_rack_if_it_can(yard):
    yard.ready(stack(rule="affinity", level="rack", web=("small", 2)))
    assert yard.migrate("web-0") == {"web-0": "migrate", "web-1": "keep"}


def test_without_live_migration_it_takes_replace_and_the_old_node_stays_meanwhile(rigid):
    before, old = rigid.ready(APART), rigid.server("db-0")
    with pytest.raises(Refused, match="with --replace it gets a new node, and its disk is lost"):
        rigid.migrate("db-0")
    assert rigid.migrate("db-0", replace=True)["db-0"] == "relocate"
    rigid.sim.run(10)
    rigid.sim.restart()
    rigid.sim.run(10)
    assert (len(rigid.sim.servers()), rigid.sim.calls("delete")) == (3, [])
    rigid.settle()
    rigid.sim.run(10)
    assert rigid.hosts()["db-0"] not in before.values()
    assert old.id not in {server.id for server in rigid.sim.servers()}


def test_a_successor_that_never_boots_costs_the_member_nothing(rigid):
    rigid.ready(APART)
    old = rigid.server("db-0")
    rigid.sim.cloud.behave(faults={"boot-failure": 1})
    rigid.migrate("db-0", replace=True)
    rigid.settle()
    assert rigid.server("db-0").id == old.id


def test_evacuating_moves_every_stack_and_leaves_leases(yard):
    for name in ("a", "b"):
        yard.ready(stack(name, web={"label": "small", "hosts": ["h1"]}))
        yard.apply(stack(name, web={"label": "small"}))
    held = yard.sim.active(host="h1")
    yard.disable("h1", evacuate=True)
    yard.sim.restart()
    yard.sim.run(120)
    assert (yard.used()["h1"], yard.sim.state_of(held), yard.sim.calls("delete")) == (
        1,
        "active",
        [],
    )


def test_an_evacuation_with_no_room_is_an_alarm_until_there_is_some(simulate):
    yard = Stacks(simulate({"lab": lab(hosts(2))}))
    host = yard.ready(stack(db=("large", 1)))["db-0"]
    held = yard.sim.active()
    yard.disable(host, evacuate=True)
    yard.sim.run(300)
    assert "cannot place db-0" in yard.sim.alarms()["stack"]
    yard.sim.release(held)
    yard.settle()
    assert (yard.hosts()["db-0"] != host, yard.sim.alarms()) == (True, {})


def test_evacuating_loses_no_disk_unless_told_to(rigid):
    host = rigid.ready(APART)["db-0"]
    with pytest.raises(Refused, match="with --replace, shop/db-0"):
        rigid.disable(host, evacuate=True)
    assert rigid.fleet.records == {}
    rigid.disable(host, evacuate=True, replace=True)
    rigid.sim.run(120)
    assert (rigid.state(), rigid.used()[host]) == ("ready", 0)


@pytest.mark.parametrize("cause", ["migrated", "evacuated", "dead"])
def test_under_each_a_hosts_members_leave_it_together(yard, cause):
    wanted = stack(agent={"label": "small", "count": 2, "host-count": 3}) | {"strategy": "each"}
    host = yard.ready(wanted)["agent-2"]
    yard.sim.cloud.vanish(yard.server("agent-0").id)
    yard.sim.run(200)
    if cause == "migrated":
        yard.migrate("agent-2")
    elif cause == "evacuated":
        yard.disable(host, evacuate=True)
    else:
        yard.sim.cloud.kill_host(host)
    yard.sim.run(300)
    assert Counter(yard.hosts().values()) == dict.fromkeys(set(hosts()) - {host}, 2)
    assert yard.state() == "ready"


def test_a_member_that_moves_keeps_its_size_whatever_its_label_has_become(yard):
    yard.ready(stack(db=("large", 1)))
    yard.sim.reload({"lab": lab(options=SLOW, labels={"large": {"cores": 1}})})
    yard.sim.run(10)
    yard.migrate("db-0")
    yard.settle()
    assert yard.booked() == yard.used() == {yard.hosts()["db-0"]: 4}


def test_members_that_a_failed_replacement_leaves_apart_are_an_alarm(rigid):
    sim = rigid.sim
    rigid.ready(stack(rule="affinity", db=("small", 2)))
    sim.cloud.fail("create server", NoCapacity("no host has room"))
    rigid.migrate("db-0", replace=True)
    sim.run(300)
    assert len(set(rigid.hosts().values())) == 2
    assert "a rule is broken" in sim.alarms()["stack"]


def test_an_evacuation_plans_no_successor_that_the_limits_have_no_room_for(simulate):
    driver = driver_with("inventory", migrate=HostInventory.migrate)
    yard = Stacks(simulate({"lab": lab(limits={"instances": 1})}, driver=driver))
    (host,) = yard.ready(stack(db=("small", 1))).values()
    yard.disable(host, evacuate=True, replace=True)
    yard.sim.run(60)
    assert "needs 1 more instances" in yard.sim.alarms()["stack"]
    yard.enable(host)
    yard.settle()


@pytest.mark.parametrize(("inner", "outer", "second"), [("host", "rack", 2), ("rack", "zone", 3)])
def test_members_that_must_be_apart_do_not_trade_places(yard, inner, outer, second):
    wanted = stack(rule="diversity", level=inner, db=("large", 2))
    wanted["groups"]["near"] = {"type": "affinity", "level": outer, "members": ["rule"]}
    wanted["nodes"]["db"]["hosts"] = ["h1", "h2", "h3"][:second]
    yard.ready(wanted)
    with pytest.raises(Refused, match="db-0 of stack shop cannot be moved"):
        yard.migrate("db-0", ["h2"] if inner == "rack" else [])


def test_no_more_companions_lose_their_disks_than_must(rigid):
    wanted = stack(rule="affinity", web=("small", 2))
    wanted["nodes"]["db"] = {"label": "small"}
    wanted["groups"]["near"] = {"type": "affinity", "level": "rack", "members": ["rule", "db"]}
    rigid.ready(wanted)
    expected = {"web-0": "relocate", "web-1": "relocate", "db": "keep"}
    assert rigid.migrate("web-0", replace=True) == expected


def test_a_held_member_is_not_replaced_to_evacuate_its_host(rigid):
    rigid.ready(stack(db=("small", 1)))
    held = rigid.node("db-0")
    rigid.sim.do(holds.hold, held.id, "a look at its disk", 600)
    rigid.disable(held.host, evacuate=True, replace=True)
    rigid.sim.run(100)
    assert (rigid.node("db-0").id, "is held" in rigid.sim.alarms()["stack"]) == (held.id, True)


def test_under_each_companions_are_those_on_one_host_whatever_their_numbers(yard):
    for count in (1, 2):
        agent = {"label": "small", "count": count, "host-count": 2}
        placed = yard.ready(stack(agent=agent) | {"strategy": "each"})
    moved = [member for member, action in yard.migrate("agent-0").items() if action == "migrate"]
    assert [placed[member] for member in moved] == [placed["agent-0"]] * 2


@pytest.mark.parametrize("strategy", ["each", "fill"])
def test_a_node_that_is_on_every_host_leaves_one_that_it_excludes(yard, strategy):
    placed = yard.ready(stack(agent={"label": "small"}) | {"strategy": strategy})
    less = stack(agent={"label": "small", "excluded-hosts": ["h2"]}) | {"strategy": strategy}
    assert yard.apply(less) == {m: "remove" if at == "h2" else "keep" for m, at in placed.items()}


def test_a_member_with_no_other_host_is_told_so(yard):
    yard.ready(stack(db={"label": "small", "hosts": ["h1"]}))
    with pytest.raises(Refused, match="h1 is its current host"):
        yard.migrate("db")


@pytest.mark.parametrize("other", ["shop", "more"])
def test_a_member_that_moves_counts_once_in_its_quorum(simulate, other):
    yard = Stacks(simulate({"lab": lab(hosts(8), SLOW)}))
    counts = {"shop": 4} if other == "shop" else {"shop": 2, "more": 2}
    for name, count in counts.items():
        yard.ready(stack(name, "quorum-diversity", "rack", named="votes", db=("small", count)))
    yard.migrate("db-0")
    yard.migrate("db-1", name=other)
    yard.sim.run(120)
    racks = {hosts(8)[host]["rack"] for host in yard.used()}
    assert (len(racks), yard.sim.alarms()) == (4, {})
