"""From a stack and its neighbours to a problem."""

import pytest

from nodeyard.placement.checker import check
from nodeyard.placement.errors import Malformed
from nodeyard.placement.neighbours import Neighbour
from nodeyard.placement.problem import Colocation, Host, Status
from nodeyard.placement.problem_builder import Label, compose
from nodeyard.placement.solver import Budget, solve
from nodeyard.placement.stack import entry_of, members_of
from nodeyard.placement.stack_file import read_stack

HOSTS = [Host(name=f"h{n}", capacity={"cores": 8}) for n in range(3)]
LABELS = {"small": Label({"cores": 1})}


def stack(name="s", db=2, groups=None, **more):
    nodes = {"db": {"label": "small", "count": db, **more}, "web": {"label": "small"}}
    return read_stack({"name": name, "nodes": nodes, "groups": groups})


def group(rule, *members, **more):
    return {"type": rule, "members": members, **more}


def planned(problem):
    plan = solve(problem, Budget(steps=2000))
    assert check(problem, plan) == []
    return plan


def test_members_are_named_for_their_entries():
    assert members_of(stack()) == ["db-0", "db-1", "web"]
    names = ("db-1", "web", "db", "db-2", "db-01", "web-0", "db-\u00b2", "")
    assert [entry_of(stack(), name) for name in names] == ["db", "web", *[None] * 6]


def test_a_member_has_its_labels_demand_and_its_own_wishes():
    spec = stack(resources={"gpu": 1}, hosts=["h0", "h1"], excluded_hosts=["h2"], max_per_host=1)
    problem = compose(spec, HOSTS, {"small": Label({"cores": 1}, frozenset({"h1", "h2"}))})
    db, _, web = problem.members
    assert (db.name, db.kind, db.demand.amounts) == ("db-0", "db", {"cores": 1, "gpu": 1})
    assert (db.candidates, db.excluded, web.candidates) == (
        {"h0", "h1"},
        {"h0", "h2"},
        {"h1", "h2"},
    )
    assert planned(
        compose(stack(hosts=["h0", "h1"]), HOSTS, {"small": Label({}, frozenset({"h1"}))})
    ).placements == dict.fromkeys(["db-0", "db-1", "web"], "h1")
    assert problem.colocations == [Colocation(beside="db", of="db", most=1)]


def test_an_unknown_or_bad_label_is_malformed():
    with pytest.raises(Malformed, match=r"nodes\.db\.label: unknown label 'small'; did you mean"):
        compose(stack(), HOSTS, {"smal": Label({})})
    with pytest.raises(Malformed, match="with the resources of small, cores: it is negative"):
        compose(stack(), HOSTS, {"small": Label({"cores": -1})})


def test_those_staying_have_their_host_unless_dropped_or_off_the_map():
    spec = stack(db=3, groups={"g": group("diversity", "db", "db-1")})
    problem = compose(spec, HOSTS, LABELS, staying={"db-0": "h1", "db-1": "gone", "db-7": "h0"})
    assert {m.name: m.host for m in problem.members} == {"db-0": "h1", "db-2": None, "web": None}
    assert problem.groups[0].members == ("db-0", "db-2")


def test_a_roster_says_who_the_members_are():
    spec = stack(groups={"g": group("diversity", "db", "web")})
    problem = compose(spec, HOSTS, LABELS, roster={"db-1"}, staying={"web": "h0"})
    assert (
        [member.name for member in problem.members] == list(problem.groups[0].members) == ["db-1"]
    )


def test_a_named_group_spans_stacks_and_both_hosts_of_a_move():
    ours = stack(db=1, groups={"mine": group("diversity", "db", name="dbs")})
    theirs = stack("t", groups={"theirs": group("diversity", "db", name="dbs")})
    beside = Neighbour(theirs, [("db-0", "h0"), ("db-0", "h1"), ("web", "h2")])
    problem = compose(ours, HOSTS, LABELS, neighbours=[beside])
    assert [(g.name, g.members) for g in problem.groups] == [
        ("mine", ("db-0", "t/db-0", "t/db-0/2"))
    ]
    assert {(m.kind, m.excused) for m in problem.members if m.host} == {
        ("t/db", True),
        ("t/web", True),
    }
    assert planned(problem).placements["db-0"] == "h2"


def test_a_neighbours_exclusivity_always_applies_and_its_other_groups_do_not():
    groups = {
        "own": group("exclusivity", "pair"),
        "pair": group("affinity", "db"),
        "apart": group("diversity", "web"),
    }
    # db-5 is no longer called for, but it still runs.
    beside = Neighbour(stack("t", groups=groups), [("db-0", "h0"), ("db-5", "h1")])
    problem = compose(stack(), HOSTS, LABELS, neighbours=[beside])
    assert {each.name for each in problem.groups} == {"t/own", "t/pair"}
    assert set(planned(problem).placements.values()) == {"h2"}


def test_a_neighbours_group_around_a_shared_one_applies():
    shared = group("affinity", "db", name="pair")
    theirs = stack("t", groups={"in": shared, "out": group("diversity", "in", "web")})
    beside = Neighbour(theirs, [("web", "h0")])
    problem = compose(stack(groups={"g": shared}), HOSTS[:1], LABELS, neighbours=[beside])
    assert planned(problem).status is Status.IMPOSSIBLE


def test_named_groups_must_agree_and_form_no_cycle():
    ours = stack(groups={"a": group("affinity", "b", name="a"), "b": group("affinity", name="b")})
    other = stack("t", groups={"x": group("affinity", level="rack", name="a")})
    with pytest.raises(Malformed, match=r"groups\.a\.name: in stack t .* affinity at rack level"):
        compose(ours, HOSTS, LABELS, neighbours=[Neighbour(other, [])])
    other = stack(
        "t", groups={"y": group("affinity", "x", name="b"), "x": group("affinity", name="a")}
    )
    with pytest.raises(Malformed, match="cycle"):
        compose(ours, HOSTS, LABELS, neighbours=[Neighbour(other, [])])
