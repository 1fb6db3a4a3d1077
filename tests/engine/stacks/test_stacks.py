"""Applying and updating stacks. The fake cloud says where the members really are."""

import pytest

from nodeyard.engine.stacks import commit, operations
from nodeyard.engine.stacks.presearch import Presearch, SearchFirst
from nodeyard.engine.state.caller import ADMIN
from nodeyard.engine.state.calls import Prepare, Solve
from nodeyard.engine.state.errors import Refused
from nodeyard.placement import bundles
from nodeyard.placement.solver import solve
from nodeyard.placement.stack_file import read_stack
from nodeyard.sdk import NoCapacity
from tests.support.simulation import provider
from tests.support.stacks import APART, LABELS, Stacks, distinct, hosts, lab, stack


def test_a_stack_lands_by_its_rules_and_leaves_nothing(site):
    yard = site()
    assert distinct(yard.ready(APART))
    assert yard.booked() == yard.used()
    yard.sim.restart()
    yard.sim.run(86_400 * 2)
    assert (yard.state(), len(yard.sim.calls("create server"))) == ("ready", 3)
    yard.delete()
    yard.sim.run(30)
    assert (yard.sim.cloud.things(), yard.booked(), yard.sim.alarms()) == ([], {}, {})


@pytest.mark.parametrize(
    ("wanted", "code", "cause"),
    [
        (stack(rule="diversity", level="rack", db=("small", 3)), "impossible", "needs 3 racks"),
        (
            stack(db=("small", 7)),
            "no-room",
            "needs 7 more instances on lab, and the configured limit leaves 6",
        ),
        (stack(db=("tiny", 1)), "unservable", "no provider makes the label 'tiny'"),
        (stack(db={"resources": {"cores": 1}}), "invalid-request", "a label is needed"),
    ],
)
def test_a_stack_that_does_not_fit_books_nothing(site, wanted, code, cause):
    yard = site(limits={"instances": 6})
    with pytest.raises(Refused, match=cause) as refusal:
        yard.apply(wanted)
    assert refusal.value.code == code
    assert (yard.sim.state.stacks, yard.sim.state.leases, yard.booked()) == ({}, {}, {})


def test_what_is_booked_and_not_launched_yet_counts(site):
    yard = site(hosts(2), {"boot_time": "60s"}, workers=1)
    yard.apply(stack(db=("large", 2)))
    with pytest.raises(Refused, match="cannot be placed"):
        yard.apply(stack("other", web=("small", 1)))


def test_a_plan_is_dropped_if_its_room_went_during_the_search(site):
    yard = site(hosts(1))
    spec = read_stack(stack(db=("large", 1)))
    (draft,) = operations.apply(yard.sim.state, spec, ADMIN)
    (plan,) = yard.sim.coordinator.planner.search([draft.problem], 5)
    assert commit.still_good(operations.apply(yard.sim.state, spec, ADMIN), draft, plan)
    yard.sim.lease()
    assert not commit.still_good(operations.apply(yard.sim.state, spec, ADMIN), draft, plan)


def test_a_stack_does_not_take_the_quota_that_a_lease_is_waiting_for(site):
    yard = site(limits={"instances": 3})
    yard.sim.active({"small": 2})
    yard.sim.lease({"small": 2})
    with pytest.raises(Refused, match="leaves 0"):
        yard.apply(stack(db=("small", 1)))


def test_a_stack_goes_to_the_best_provider_that_can_take_it(simulate):
    yard = Stacks(simulate({"tiny": lab(hosts(2), priority=1), "big": lab(hosts(4))}))
    yard.ready(APART)
    assert (len(yard.sim.servers("tiny")), len(yard.sim.servers("big"))) == (0, 3)


def test_an_update_touches_only_what_changed(site):
    yard = site()
    yard.ready(stack(db=("small", 2), web=("small", 2), cache=("small", 1)))
    kept = [yard.server(member).id for member in ("db-0", "db-1", "web-0")]
    update = stack(db=("small", 3), web=("small", 1), cache=("large", 1))
    expected = {"db-0": "keep", "db-1": "keep", "db-2": "add", "web-0": "keep"}
    expected |= {"web-1": "remove", "cache-0": "replace"}
    calls = len(yard.sim.calls("create"))
    assert yard.apply(update, dry_run=True) == expected
    yard.sim.run(10)
    assert len(yard.sim.calls("create")) == calls

    assert yard.apply(update) == expected
    yard.settle()
    yard.sim.run(30)
    assert kept == [yard.server(member).id for member in ("db-0", "db-1", "web-0")]
    assert sorted(server.cost["cores"] for server in yard.sim.servers()) == [1, 1, 1, 1, 4]
    assert set(yard.apply(update).values()) == {"keep"}


def test_a_member_can_grow_into_the_room_of_its_old_node(site):
    yard = site(hosts(1), {"delete_time": "20s"}, limits={"cores": 5})
    yard.ready(stack(db=("small", 1)))
    yard.ready(stack(db=("large", 1)))
    assert (yard.used(), yard.sim.kinds("node.launch-failed")) == ({"h1": 4}, [])


def test_a_new_rule_that_members_break_fails_the_update(site):
    yard = site()
    before = yard.ready(stack(db=("small", 3)))
    with pytest.raises(Refused, match="cannot be placed"):
        yard.apply(APART)
    assert yard.hosts() == before


def test_a_member_is_replaced_only_if_its_host_is_no_longer_allowed(site):
    yard = site()
    yard.ready(stack(db={"label": "small", "hosts": ["h1"]}))
    assert yard.apply(stack(db={"label": "small", "hosts": ["h1", "h2"]})) == {"db": "keep"}
    assert yard.ready(stack(db={"label": "small", "hosts": ["h2"]})) == {"db": "h2"}


@pytest.mark.parametrize(("rule", "count"), [("diversity", 4), ("affinity", 1)])
def test_a_named_group_spans_stacks(site, rule, count):
    yard = site(hosts(4))
    first = yard.ready(stack("a", rule, named="db", db=("small", 2)) | {"strategy": "spread"})
    second = yard.ready(stack("b", rule, named="db", db=("small", 2)) | {"strategy": "spread"})
    assert len({*first.values(), *second.values()}) == count
    with pytest.raises(Refused, match="cannot be placed"):
        yard.apply(stack("c", rule, named="db", db=("small", 1)))


def test_an_exclusive_rack_is_kept_from_leases_warm_nodes_and_other_stacks(site):
    yard = site(pools={"small": {"min-ready": 4}})
    sim = yard.sim
    sim.active(host="h1")
    sim.until(lambda: len(sim.nodes("ready")) == 4)
    (host,) = yard.ready(stack("vault", "exclusivity", "rack", key=("small", 1))).values()
    assert host in ("h3", "h4")
    sim.restart()
    sim.active({"small": 3})
    yard.ready(stack(web=("small", 2)))
    sim.run(60)
    assert yard.used()["h3"] + yard.used()["h4"] == 1
    yard.delete("vault")
    sim.active("large")


def test_warm_nodes_give_way_to_a_stack(site):
    yard = site(hosts(2), pools={"small": {"min-ready": 8}})
    yard.sim.until(lambda: len(yard.sim.nodes("ready")) == 8)
    yard.ready(stack(db=("large", 1)))
    yard.sim.run(60)
    assert (len(yard.sim.nodes("ready")), yard.sim.kinds("node.launch-failed")) == (4, [])


def test_each_puts_a_count_on_every_host_and_is_repeatable(site):
    yard = site(hosts(3))
    wanted = stack(agent=("small", 2)) | {"strategy": "each"}
    yard.ready(wanted)
    assert yard.used() == {"h1": 2, "h2": 2, "h3": 2}
    assert set(yard.apply(wanted).values()) == {"keep"}


def test_when_a_host_refuses_only_what_has_not_started_is_replanned(site):
    yard = site(workers=1)
    sim = yard.sim
    yard.apply(APART)
    planned = yard.planned()
    sim.until(lambda: len(sim.servers()) == 1)
    sim.cloud.fail("create server", NoCapacity("not here"))
    yard.settle()
    assert [member for member, host in yard.hosts().items() if host != planned[member]] == ["db-1"]
    assert distinct(yard.hosts())


def test_replan_binds_unstarted_members_to_candidates(site):
    yard = site(workers=1)
    yard.sim.hangs = lambda call: call.lane == "launch"
    yard.apply(APART)
    planned = yard.planned()
    (unused,) = {"h1", "h2", "h3", "h4"} - set(planned.values())
    assert set(yard.replan().values()) == {"keep"}
    assert yard.replan(["db-2"], [unused])["db-2"] == "replan"
    with pytest.raises(Refused, match="db-0 has started"):
        yard.replan(["db-0"], [unused])
    with pytest.raises(Refused, match="cannot be placed"):
        yard.replan(["db-1"], [planned["db-0"]])
    yard.sim.unhang()
    yard.settle()
    assert yard.hosts() == planned | {"db-2": unused}


def test_a_member_that_turns_up_elsewhere_is_booked_there_and_a_broken_rule_is_an_alarm(site):
    yard = site()
    placed = yard.ready(APART)
    yard.sim.cloud.change(yard.server("db-0").id, host=placed["db-1"])
    yard.settle(state="degraded")
    assert yard.booked() == yard.used()
    assert "a rule is broken" in yard.sim.alarms()["stack"]
    yard.migrate("db-0")
    yard.settle()
    assert (distinct(yard.hosts()), yard.sim.alarms()) == (True, {})


class TestWithoutAnInventory:
    @pytest.fixture
    def yard(self, site):
        return site(options={"inventory": False})

    def test_the_provider_keeps_a_host_rule_and_its_group_goes_with_the_last_stack(self, yard):
        first = yard.ready(stack("a", "diversity", named="db", db=("small", 2)))
        second = yard.ready(stack("b", "diversity", named="db", db=("small", 2)))
        assert len({*first.values(), *second.values()}) == 4
        yard.delete("a")
        yard.sim.restart()
        yard.sim.run(600)
        assert len(yard.sim.cloud.things("group")) == 1
        yard.delete("b")
        yard.sim.run(60)
        assert (yard.sim.cloud.things(), yard.sim.kinds("node.leaked")) == ([], [])

    def test_a_crash_after_the_delete_leaks_no_group(self, yard):
        yard.ready(APART)
        yard.delete()
        yard.sim.restart()
        yard.sim.run(600)
        assert yard.sim.cloud.things() == []

    def test_a_replacement_and_an_addition_join_the_group(self, yard):
        yard.ready(APART)
        yard.sim.cloud.vanish(yard.server("db-0").id)
        yard.sim.run(120)
        assert distinct(yard.ready(stack(rule="diversity", db=("small", 4))))

    @pytest.mark.parametrize(
        ("wanted", "cause"),
        [
            (stack(rule="diversity", level="rack", db=("small", 2)), "diversity at the level rack"),
            (stack(rule="exclusivity", db=("small", 2)), "it keeps affinity, diversity"),
            (stack(db={"label": "small", "hosts": ["h1"]}), "more than a label and a count"),
        ],
    )
    def test_other_rules_are_refused(self, yard, wanted, cause):
        with pytest.raises(Refused, match=f"no host inventory in use, so it cannot .*{cause}"):
            yard.apply(wanted)

    def test_a_running_member_cannot_join_a_group(self, yard):
        yard.ready(stack(db=("small", 3)))
        with pytest.raises(Refused, match="put db-0, which exists already, into group rule"):
            yard.apply(APART)

    def test_a_stack_without_rules_runs_anywhere(self, simulate):
        yard = Stacks(simulate({"plain": provider(LABELS)}))
        assert len(yard.ready(stack(db=("small", 2), web=("large", 1)))) == 3


def test_a_member_is_planned_anew_if_its_label_changes_before_it_is_launched(simulate):
    yard = Stacks(simulate({"lab": lab(workers=1)}))
    yard.sim.hangs = lambda call: isinstance(call, Prepare)
    yard.apply(stack(db=("small", 3)) | {"strategy": "pack"})
    yard.sim.reload({"lab": lab(labels={"small": {"cores": 3}})})
    yard.sim.unhang()
    yard.settle()
    assert yard.booked() == yard.used()
    assert not [call for call in yard.sim.calls("create server") if call.error]


def test_a_member_that_fails_on_a_host_where_it_was_not_planned_is_planned_anew(simulate):
    yard = Stacks(simulate({"lab": lab(hosts(2))}))
    sim = yard.sim
    yard.ready(stack("first", rule="exclusivity", db=("small", 1)))
    sim.cloud.behave(faults={"wrong-host": 1, "boot-failure": 1})
    yard.apply(stack(db=("small", 1)))
    sim.until(lambda: sim.kinds("node.launch-failed"))
    sim.cloud.behave(faults={})
    sim.latency = lambda call: 30 if isinstance(call, Solve) else 0.01
    sim.run(300)
    assert yard.hosts()["db-0"] != yard.hosts("first")["db-0"]


@pytest.mark.parametrize(
    ("wish", "cause"),
    [
        ({"hosts": ["h2"]}, "cannot run on any host: h2 cannot run the label large$"),
        ({}, "cannot run on any host: h1 cannot run the label large, h2 cannot"),
        ({"hosts": ["h22"]}, "nodes.db.hosts: there is no host 'h22'"),
    ],
)
def test_a_refusal_says_why_no_host_suits(site, wish, cause):
    with pytest.raises(Refused, match=cause):
        site(hosts(labels=["small"])).apply(stack(db={"label": "large"} | wish))


def test_the_search_that_each_can_need_is_left_to_a_worker(site, monkeypatch):
    yard, presearch = site(hosts(6)), Presearch()
    spec = read_stack(
        stack(rule="quorum-diversity", level="rack", db=("small", 2)) | {"strategy": "each"}
    )
    monkeypatch.delattr(bundles, "solve")
    with pytest.raises(SearchFirst) as need:
        operations.apply(yard.sim.state, spec, ADMIN, presearch)
    monkeypatch.setattr(bundles, "solve", solve, raising=False)
    need.value.search()
    monkeypatch.delattr(bundles, "solve")
    yard.order(lambda state: operations.apply(state, spec, ADMIN, presearch))
    yard.settle()
    assert yard.used() == dict.fromkeys(hosts(6), 2)


def test_a_quorum_cannot_shrink_to_where_those_that_stay_break_it(site):
    yard = site(hosts(6))
    yard.ready(stack(rule="quorum-diversity", level="rack", db=("small", 5)))
    with pytest.raises(Refused, match="allows 1 in a rack"):
        yard.apply(stack(rule="quorum-diversity", level="rack", db=("small", 4)))


def test_the_same_demand_in_other_words_replaces_nothing(site):
    def wanted(size):
        volume = {"volumes": [f"AUTO:/data:rw:{size}"]}
        return stack(db={"label": "small", "resources": {"volume": volume}})

    yard = site(hosts(resources={"volume": {"capacity": {"volumes": {"/a": "100GiB"}}}}))
    yard.ready(wanted("1GiB"))
    assert yard.apply(wanted("1024MiB")) == {"db": "keep"}
    assert yard.apply(wanted("2GiB")) == {"db": "replace"}


def test_a_members_lease_and_node_say_whose_they_are(site):
    yard = site()
    yard.ready(APART)
    node = yard.node("db-1")
    for reason in (node.reason, yard.sim.reason_of(node.lease)):
        assert reason.endswith("as db-1 of stack shop")
