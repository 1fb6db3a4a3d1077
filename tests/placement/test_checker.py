"""The checker is the judge of the solver's tests, so each of its findings is shown by hand."""

import pytest

from nodeyard.placement.checker import check
from nodeyard.placement.problem import Colocation, Problem
from tests.support.problems import Disks, group, host, hosts, member, members, placed


def faults(where, machines=None, people=None, allocations=None, **rules):
    """Check members a-0, a-1 and so on, on the hosts with these numbers. Two hosts make a rack."""
    people = people or members("a", len(where))
    problem = Problem(hosts=machines or hosts(6, per_rack=2), members=people, **rules)
    new = [each.name for each in people if each.host is None]
    placements = {name: f"h{n}" for name, n in zip(new, where, strict=False)}
    return check(problem, placed(placements, allocations=allocations or {}))


@pytest.mark.parametrize(
    ("rule", "level", "good", "bad", "finding"),
    [
        ("affinity", "host", "000", "001", "must share one host"),
        ("affinity", "rack", "011", "012", "must share one rack"),
        ("diversity", "host", "012", "011", "host h1 has a-1, a-2"),
        ("diversity", "rack", "024", "023", "rack r1 has a-1, a-2"),
        ("diversity", "zone", "0", "05", "an unnamed zone has a-0, a-1"),
        ("quorum-diversity", "host", "00112", "00012", "allows 2 in a host"),
        ("quorum-diversity", "host", "0123", "0012", "allows 1 in a host"),
    ],
)
def test_each_rule_passes_one_plan_and_fails_its_neighbour(rule, level, good, bad, finding):
    def judged(where):
        return faults(where, groups=[group("g", rule, level, members("a", len(where)))])

    assert judged(good) == []
    (fault,) = judged(bad)
    assert finding in fault


def test_exclusivity_minds_other_members_and_strangers():
    own = [group("own", "exclusivity", "rack", "a-0 a-1")]
    assert faults("012", groups=own) == []
    assert faults("001", groups=own) == [
        "group own must have rack r0 to itself, but shares it with a-2"
    ]
    machines = [host("h0", rack="r"), host("h1", rack="r", strangers=True)]
    assert "shares it with other instances" in faults("00", machines, groups=own)[0]


def test_a_nested_group_counts_as_one_under_diversity():
    groups = [
        group("pair", "affinity", "host", "a-0 a-1"),
        group("apart", "diversity", "host", "a-2", ["pair"]),
    ]
    assert faults("001", groups=groups) == []
    assert "host h0 has a-2, group pair" in faults("000", groups=groups)[0]


def test_a_colocation_binds_only_beside_its_kind():
    people = [member("db"), *members("web", 2)]
    limits = [Colocation(beside="db", of="web", most=1)]
    assert faults("011", people=people, colocations=limits) == []
    assert "at most 1 of web beside db" in faults("111", people=people, colocations=limits)[0]


def test_excused_members_may_break_a_rule_that_a_new_one_may_not():
    people = [*members("old", 2, host="h0", excused=True), member("new")]
    apart = [group("g", "diversity", "host", people)]
    assert faults("1", people=people, groups=apart) == []
    assert len(faults("0", people=people, groups=apart)) == 1


@pytest.mark.parametrize(
    ("fields", "most"),
    [({}, 8), ({"usage": {"cores": 3}}, 5), ({"overcommit": {"cores": 2}, "standby": 0.25}, 12)],
)
def test_a_host_holds_what_is_usable_and_no_more(fields, most):
    assert faults("0" * most, [host("h0", **fields)]) == []
    assert "host h0 would use" in faults("0" * (most + 1), [host("h0", **fields)])[0]


@pytest.mark.parametrize(
    ("wishes", "fields", "finding"),
    [
        ({"cores": 9}, {"overcommit": {"cores": 2}}, "h0 has only 8"),
        ({}, {"closed": "disabled"}, "which is disabled"),
        ({"candidates": frozenset({"h1"})}, {}, "is misplaced"),
        ({"excluded": frozenset({"h0"})}, {}, "one of its excluded hosts"),
        ({"zone": "north"}, {"zone": "south"}, "not in zone north"),
        ({"attributes": {"disk": "ssd"}}, {}, "does not have disk=ssd"),
    ],
)
def test_a_host_must_suit_its_member(wishes, fields, finding):
    (fault,) = faults("0", [host("h0", **fields)], [member("a", **wishes)])
    assert finding in fault


def test_every_member_needs_a_host_that_exists():
    assert faults("9", people=members("a", 2)) == [
        "member a-1 has no host",
        "member a-0 is on h9, which is not a host",
    ]


@pytest.mark.parametrize(
    ("second", "finding"),
    [
        ({"disks": {"disk": 1, "size": 3}}, None),
        ({"disks": {"disk": 0, "size": 3}}, "the disk is full"),
        ({"disks": {"disk": 1, "size": 1}}, "of another size"),
        ({}, "has no disks allocation"),
    ],
)
def test_allocations_are_checked_against_each_other(second, finding):
    machines = [host("h0", pools={"disks": Disks((4, 4))})]
    people = members("a", 2, requests={"disks": {"size": 3}})
    found = faults(
        "00", machines, people, {"a-0": {"disks": {"disk": 0, "size": 3}}, "a-1": second}
    )
    assert [finding in fault for fault in found] == ([True] if finding else [])
