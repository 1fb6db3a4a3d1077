"""The strategies `each` and `fill`."""

import itertools
import random
from collections import Counter
from dataclasses import replace

import pytest

from nodeyard.placement.checker import check
from nodeyard.placement.errors import Malformed
from nodeyard.placement.neighbours import Neighbour
from nodeyard.placement.problem import Host, Plan, Status
from nodeyard.placement.problem_builder import compose
from nodeyard.placement.solver import Budget, solve
from nodeyard.placement.stack_file import read_stack

BOTH = pytest.mark.parametrize("strategy", ["each", "fill"])


def hosts(*cores, racks=None):
    return [
        Host(name=f"h{n}", rack=racks and racks[n], capacity={"cores": each})
        for n, each in enumerate(cores)
    ]


def node(count, host_count=None, cores=1, **more):
    return {"count": count, "host-count": host_count, "resources": {"cores": cores}, **more}


def stack(strategy, groups=None, **nodes):
    return read_stack({"name": "s", "strategy": strategy, "nodes": nodes, "groups": groups})


def apply(spec, machines, staying=None, **more):
    """Return where each member is afterwards, or why it is impossible."""
    staying, used = staying or {}, Counter()
    for member, host in staying.items():
        used[host] += spec.nodes[member.partition("-")[0]].resources["cores"]
    machines = [replace(host, usage={"cores": used[host.name]}) for host in machines]
    problem = compose(spec, machines, {}, staying=staying, **more)
    plan = solve(problem, Budget(steps=20_000, polish=False))
    assert check(problem, plan) == []
    if plan.status is not Status.PLACED:
        assert plan.status is Status.IMPOSSIBLE
        return plan.reason
    return {m.name: m.host or plan.placements[m.name] for m in problem.members if not m.excused}


def counts(where, entry="a"):
    return Counter(host for member, host in where.items() if member.startswith(entry))


def there(*numbers):
    return {f"a-{index}": f"h{number}" for index, number in enumerate(numbers)}


@BOTH
def test_the_roomiest_hosts_are_taken_or_all_that_can(strategy):
    machines = hosts(2, 9, 1, 5)
    assert counts(apply(stack(strategy, a=node(2, 2)), machines)) == {"h1": 2, "h3": 2}
    assert counts(apply(stack(strategy, a=node(2)), machines)) == {"h0": 2, "h1": 2, "h3": 2}


@BOTH
def test_hosts_with_the_most_are_topped_up_first(strategy):
    where = apply(stack(strategy, a=node(3, 1)), hosts(9, 4, 4), there(1, 2, 2))
    assert (where["a-1"], where["a-2"], where["a-3"]) == ("h2", "h2", "h2")
    assert ("a-0" in where) == (strategy == "fill")


def test_each_sheds_a_surplus_and_fill_keeps_it():
    before = there(0, 0, 0, 1, 1)
    assert apply(stack("each", a=node(2, 1)), hosts(4, 4), before) == there(0, 0)
    assert apply(stack("fill", a=node(2, 1)), hosts(4, 4), before) == before


@BOTH
def test_with_no_host_count_a_host_that_cannot_be_topped_up_keeps_what_it_has(strategy):
    assert counts(apply(stack(strategy, a=node(2)), hosts(1, 4), there(0))) == {"h0": 1, "h1": 2}


@BOTH
def test_too_few_hosts_is_impossible_and_not_an_empty_plan(strategy):
    assert "needs 3 cores on one host" in apply(stack(strategy, a=node(3)), hosts(2, 2))
    assert "needs 3 hosts; 2 have capacity" in apply(stack(strategy, a=node(2, 3)), hosts(2, 2, 1))
    assert isinstance(apply(stack(strategy, a=node(1)), []), str)


def test_a_greedy_choice_that_fails_is_no_refusal():
    where = apply(stack("each", a=node(1, 1), b=node(1, 1, cores=3)), hosts(3, 1))
    assert where == {"a-0": "h1", "b-0": "h0"}


def test_all_that_can_leaves_room_for_what_another_node_must_have():
    where = apply(stack("each", a=node(1), b=node(1, 1)), hosts(1, 1, 1))
    assert (len(counts(where)), len(counts(where, "b"))) == (2, 1)


@pytest.mark.parametrize(
    ("rule", "hosts_used"), [("diversity", 3), ("affinity", 5), ("quorum-diversity", 7)]
)
def test_all_that_can_is_within_the_rules(rule, hosts_used):
    spec = stack("each", {"g": {"type": rule, "level": "rack", "members": ["a"]}}, a=node(1))
    assert len(apply(spec, hosts(*[1] * 9, racks="xxxxxyyzz"))) == hosts_used


def test_a_quorum_may_need_more_hosts_than_one():
    spec = stack("each", {"g": {"type": "quorum-diversity", "members": ["a"]}}, a=node(2))
    assert counts(apply(spec, hosts(2, 2, 1, 2))) == {"h0": 2, "h1": 2, "h3": 2}


def test_a_quorum_that_only_a_neighbour_crowds_holds_nothing_back():
    shared = {"type": "quorum-diversity", "name": "q"}
    theirs = stack("pack", {"g": shared | {"members": ["b"]}}, b=node(2))
    beside = [Neighbour(theirs, [("b-0", "h0"), ("b-1", "h0")])]
    assert len(apply(stack("each", {"g": shared}, a=node(1)), hosts(4, 4), neighbours=beside)) == 2


def test_all_that_can_keeps_out_of_a_neighbours_hosts():
    theirs = stack("pack", {"g": {"type": "exclusivity", "members": ["b"]}}, b=node(1))
    beside = [Neighbour(theirs, [("b-0", "h0")])]
    assert apply(stack("each", a=node(1)), hosts(4, 4), neighbours=beside) == there(1)


def test_a_roster_brings_a_lost_bundle_back_and_adds_nothing():
    spec, roster = stack("each", a=node(2)), ["a-0", "a-1", "a-2", "a-3", "a-8", "a-9"]
    where = apply(spec, hosts(4, 4, 3, 9), there(0, 0, 1), roster=roster)
    assert where == there(0, 0, 1, 1) | {"a-8": "h3", "a-9": "h3"}


def test_all_that_can_has_the_limit_on_members(monkeypatch):
    spec = stack("each", a=node(3))
    monkeypatch.setattr("nodeyard.util.limits.STACK_MEMBERS", 5)
    with pytest.raises(Malformed, match=r"nodes\.a\.count: 6 members pass the limit of 5"):
        compose(spec, hosts(4, 4), {})


def has_a_way(spec, machines):
    """Try every choice of hosts for each node, as a plain stack that the checker judges."""
    names = [host.name for host in machines]
    choices = [
        [
            chosen
            for size in ([each.host_count] if each.host_count else range(1, len(names) + 1))
            for chosen in itertools.combinations(names, size)
        ]
        for each in spec.nodes.values()
    ]
    for choice in itertools.product(*choices):
        nodes, placements = {}, {}
        for (entry, each), chosen in zip(spec.nodes.items(), choice, strict=True):
            nodes[entry] = replace(each, count=each.count * len(chosen), host_count=None)
            placements |= {f"{entry}-{n}": host for n, host in enumerate(chosen * each.count)}
        problem = compose(replace(spec, nodes=nodes, strategy="pack"), machines, {})
        if not check(problem, Plan(status=Status.PLACED, placements=placements)):
            return True
    return False


def random_case(dice):
    machines = hosts(*dice.choices((1, 2, 4, 6), k=4), racks=dice.choices("xyz", k=4))
    nodes = {
        entry: node(dice.choice((1, 1, 2)), dice.choice((None, 1, 2)), dice.choice((1, 1, 2)))
        for entry in "ab"
    }
    nodes["a"]["max-per-host"] = dice.choice((None, None, 1, 2))
    groups = {
        "g": {
            "type": dice.choice(("affinity", "diversity", "quorum-diversity", "exclusivity")),
            "level": dice.choice(("host", "rack")),
            "members": dice.choice(([], ["a"], ["b"], ["a", "b"], ["a", "inner"])),
        }
    }
    if "inner" in groups["g"]["members"]:
        groups["inner"] = {"type": "affinity", "level": groups["g"]["level"], "members": ["b"]}
    return stack(dice.choice(("each", "fill")), groups, **nodes), machines


def test_a_refusal_is_true_and_applying_again_changes_nothing():
    dice, refusals = random.Random(1), 0
    for _ in range(400):
        spec, machines = random_case(dice)
        where = apply(spec, machines)
        if isinstance(where, str):
            refusals += 1
            assert not has_a_way(spec, machines), (spec, machines)
            continue
        for entry, each in spec.nodes.items():
            assert set(counts(where, entry).values()) == {each.count}
            assert each.host_count in (None, len(counts(where, entry)))
        assert apply(spec, machines, where) == where, (spec, machines)
    assert 50 < refusals < 250
