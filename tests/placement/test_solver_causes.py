"""What a refusal says."""

import pytest

from nodeyard.placement.problem import Colocation, Problem
from nodeyard.placement.solver import Budget, solve
from tests.support.problems import group, host, hosts, member, members

DB, FIVE, A_AND_B = members("db", 4), members("a", 5), [member("a"), member("b")]
TRIANGLE = [group(x + y, "diversity", "host", f"{x} {y}") for x, y in ("ab", "bc", "ac")]

CAUSES = {
    "there are no hosts": ([], DB),
    "group db-apart needs 4 racks; 3 have capacity": (
        hosts(6, per_rack=2),
        DB + members("web", 9),
        [group("db-apart", "diversity", "rack", DB)],
    ),
    "member big needs 9 cores; the most free is 8, on h0": (hosts(2), [member("big", 9)]),
    "member big needs 9 cores; without overcommit, the largest host has 8": (
        [host("h0", overcommit={"cores": 4})],
        [member("big", 9)],
    ),
    "member big needs 4 cores and 4B memory; no host has all of that free": (
        [host("h0", 8, 2), host("h1", 2, 8)],
        [member("big", 4, 4)],
    ),
    "member a cannot run on any host: h0 is not in zone north": (
        hosts(1),
        [member("a", zone="north")],
    ),
    "member a cannot run on any host: h0 is disabled": (
        [host("h0", closed="disabled"), host("h1")],
        [member("a", candidates=frozenset({"h0"}))],
    ),
    "member a asks for disks that no host with enough capacity can provide": (
        hosts(2),
        [member("a", requests={"disks": {"size": 1}})],
    ),
    "group close needs 9 cores on one host; the most free is 8, on h0": (
        hosts(2),
        members("a", 3, 3),
        [group("close", "affinity", "host", "a-0 a-1 a-2")],
    ),
    "group close needs 18 cores in one rack; the most free in any rack is 16": (
        hosts(4, per_rack=2),
        members("a", 3, 6),
        [group("close", "affinity", "rack", "a-0 a-1 a-2")],
    ),
    "group vote needs 3 hosts, with at most 2 in each; 2 have capacity": (
        hosts(2),
        FIVE,
        [group("vote", "quorum-diversity", "host", FIVE)],
    ),
    "a needs 3 hosts, with at most 2 on each; 2 have capacity": (
        hosts(2),
        FIVE,
        [],
        [Colocation(beside="a", of="a", most=2)],
    ),
    "the members need 20 cores in total; the hosts have 16 free": (hosts(2), members("a", 5, 4)),
    "the members need 3 slots of 5 cores each; the hosts can fit only 2": (
        hosts(2),
        members("a", 3, 5),
    ),
    "members a, b, c cannot all be placed under group ab (host diversity), "
    "group bc (host diversity), group ac (host diversity)": (
        hosts(2),
        [*A_AND_B, member("c"), *members("x", 6)],
        [*TRIANGLE, group("innocent", "diversity", "host", "x-0 x-1")],
    ),
    "members a, b cannot all be placed under group own (host exclusivity)": (
        hosts(1),
        A_AND_B,
        [group("own", "exclusivity", "host", "a")],
    ),
    "the running members already break a rule: "
    "group apart allows 1 in a host, but host h0 has a, b": (
        hosts(2),
        [member("a", host="h0"), member("b", host="h0")],
        [group("apart", "diversity", "host", "a b")],
    ),
}


def problem(*parts):
    return Problem(**dict(zip(("hosts", "members", "groups", "colocations"), parts, strict=False)))


@pytest.mark.parametrize("cause", CAUSES)
def test_a_refusal_names_the_smallest_cause(cause):
    plan = solve(problem(*CAUSES[cause]), Budget())
    assert (plan.status, plan.reason) == ("impossible", cause)


def test_a_search_that_is_cut_short_is_undecided_and_names_its_budget():
    hard = problem(hosts(2), [*A_AND_B, member("c")], TRIANGLE)
    plan = solve(hard, Budget(seconds=2, clock=iter(range(0, 1000, 3)).__next__))
    assert plan.status == "undecided"
    assert plan.reason == "the budget of 2s ran out; a larger budget may decide it"
