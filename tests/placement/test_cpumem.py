import itertools
import json
import random

import pytest

from nodeyard.placement.errors import Malformed
from nodeyard.placement.resources import read_demand, read_supply

NUMA = {"numa": {"0": "a", "1": "a", "2": "b", "3": "b"}, "numa-memory": {"a": 10, "b": 20}}


def pool(cores=4, used=None, numa_used=None, **capacity):
    usage = {"cpu_map": used, "numa_memory": numa_used}
    record = {"capacity": {"cpu": cores, **capacity}, "usage": usage}
    return read_supply({}, {}, {"cpumem": record}).pools["cpumem"]


def pinned(cores, memory=0):
    demand = read_demand({"cores": cores, "memory": memory, "cpumem": {"bind": True}})
    return demand.requests["cpumem"]


@pytest.mark.parametrize(
    ("resources", "figures"),
    [
        ({"cpumem": {"cpu-limit": 2, "memory-limit": "1KiB"}}, (2, 2, 1024, 1024)),
        ({"cpumem": {"cpu-request": 3, "cpu-limit": 2}}, (3, 3, 0, 0)),
        ({"cpumem": {"cpu-request": 1, "cpu-limit": 2}}, (1, 2, 0, 0)),
        ({"cpumem": {"cpu-request": 1, "cpu-limit": 2, "cpu-bind": True}}, (2, 2, 0, 0)),
        ({"cpumem": {"cpu": 1, "memory": 5}}, (1, 1, 5, 5)),
        ({"cores": 1, "memory": 5, "cpumem": {"cpu-limit": 4}}, (1, 4, 5, 0)),
    ],
)
def test_requests_and_limits_settle_and_only_requests_are_booked(resources, figures):
    demand = read_demand(resources)
    allocation = pool().allocate(demand.requests["cpumem"])
    keys = ("cpu_request", "cpu_limit", "memory_request", "memory_limit")
    assert tuple(allocation[key] for key in keys) == figures
    assert (demand.amounts["cores"], demand.amounts.get("memory", 0)) == figures[::2]


def test_pinning_needs_cores():
    with pytest.raises(Malformed, match="pinning needs a number of cores"):
        read_demand({"cpumem": {"bind": True}})


@pytest.mark.parametrize(
    ("cores", "shares"), [(2.3, [30, 100, 100]), (0.07, [7]), (0.001, [1]), (1.999, [100, 100])]
)
def test_a_fraction_is_shares_of_one_more_core(cores, shares):
    assert sorted(pool().allocate(pinned(cores))["cpu_map"].values()) == shares


def test_a_fraction_goes_to_the_fullest_split_core_that_has_room():
    assert pool(used={"1": 20, "2": 60, "3": 90}).allocate(pinned(0.3))["cpu_map"] == {"2": 30}


def test_maxshare_caps_the_split_cores_even_when_they_fill_up():
    capped = pool(used={"0": 90}, maxshare=1)
    assert capped.allocate(pinned(0.3)) is None
    assert capped.take(capped.allocate(pinned(0.1))).allocate(pinned(0.3)) is None
    assert pool(used={"0": 90}, maxshare=-1).allocate(pinned(0.3))["cpu_map"] == {"1": 30}


def test_one_numa_node_with_its_memory_comes_first_and_then_any_cores():
    free = pool(**NUMA)
    local = free.allocate(pinned(1, memory=15))
    assert (local["numa_node"], local["cpu_map"]) == ("b", {"2": 100})
    assert free.take(local).allocate(pinned(1, memory=15))["numa_node"] == ""
    assert free.allocate(pinned(3))["numa_node"] == ""


def test_unbound_work_needs_only_as_many_cores_as_there_are():
    full = pool(2, used={"0": 100, "1": 100})
    two, three = (read_demand({"cpumem": {"cpu": n}}).requests["cpumem"] for n in (2, 3))
    assert full.allocate(two)["cpu_map"] == {}
    assert full.allocate(three) is None


def test_an_overbooked_core_takes_nothing_from_the_others():
    record = {
        "capacity": {"cpu_map": {"0": 100, "3": 100}},
        "usage": {"cpu_map": {"0": 300, "9": 5}},
    }
    supply = read_supply({}, {}, {"cpumem": record})
    assert supply.usage == {"cores": 1}
    assert supply.pools["cpumem"].allocate(pinned(1))["cpu_map"] == {"3": 100}


@pytest.mark.parametrize(
    ("capacity", "message"),
    [
        (NUMA | {"numa": {"0": "a"}}, "must cover every core, and lacks 1, 2, 3"),
        (NUMA | {"numa-memory": {"a": 1}}, "lacks the NUMA node 'b'"),
        ({"sharebase": 0}, "at least 1"),
        ({"cpu": 10**9}, "pass the limit of 8,192"),
    ],
)
def test_a_bad_record_is_refused(capacity, message):
    with pytest.raises(Malformed, match=message):
        pool(**capacity)


def can_pin(shares, used, maxshare, hundredths):
    whole, fraction = divmod(hundredths, 100)
    wanted = [fraction] * bool(fraction) + [100] * whole
    split = {core for core in used if used[core] % 100}
    return any(
        all(shares[core] - used[core] >= want for core, want in zip(cores, wanted, strict=True))
        and (not fraction or maxshare < 0 or len(split | {cores[0]}) <= maxshare)
        for cores in itertools.permutations(shares, len(wanted))
    )


def test_it_agrees_with_brute_force_and_a_refusal_lasts():
    dice, refusals = random.Random(1), 0
    for _ in range(1500):
        shares = {str(core): dice.choice((50, 100, 100, 200)) for core in range(4)}
        used = {core: dice.choice((0, 0, 30, 70, 100)) for core in shares}
        maxshare = dice.choice((-1, 0, 1, 2, 3))
        free = pool(used=used, cpu_map=shares, maxshare=maxshare, **dice.choice((NUMA, {})))
        hundredths = dice.choice((30, 70, 100, 130, 200, 250, 330))
        request = pinned(hundredths / 100, dice.choice((0, 15, 25)))
        allocation = free.allocate(request)
        assert (allocation is not None) == can_pin(shares, used, maxshare, hundredths)
        if allocation:
            assert free.why_not(request, json.loads(json.dumps(allocation))) is None
        else:
            refusals += 1
            other = {"cpu_map": {dice.choice("0123"): dice.choice((10, 30, 70, 100))}}
            assert free.take(other).allocate(request) is None
    assert 300 < refusals < 1200


def test_allocations_hold_in_any_order():
    dice = random.Random(2)
    for _ in range(100):
        start = free = pool(maxshare=dice.choice((-1, 1, 2)), **NUMA)
        served = []
        for _ in range(6):
            request = pinned(dice.choice((0.3, 0.5, 1, 1.5)), dice.choice((0, 6)))
            if allocation := free.allocate(request):
                served.append((request, allocation))
                free = free.take(allocation)
        for request, allocation in dice.sample(served, len(served)):
            assert start.why_not(request, allocation) is None
            start = start.take(allocation)
        assert start == free


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cpu_map": {"2": 100}}, "not those of 1.5 cores"),
        ({"cpu_map": {"2": 75, "3": 75}}, "not those of 1.5 cores"),
        ({"cpu_map": {"2": 100, "3": "50"}}, "not those of 1.5 cores"),
        ({"cpu_map": {"3": 100, "2": 50}}, "core 3 does not have 100 shares free"),
        ({"cpu_map": {"7": 100, "3": 50}}, "core 7 does not have"),
        ({"cpu_map": {"2": 100, "0": 50}, "numa_node": ""}, "maxshare of 1"),
        ({"cpu_map": {"0": 100, "3": 50}}, "core 0 is not in NUMA node b"),
        ({"numa_node": "c"}, "is not in NUMA node c"),
        ({"cpu_map": None}, "lacks its cpu_map"),
        ({"memory_request": 1}, "its memory_request is not"),
        ({"extra": 1}, "its extra is not"),
    ],
)
def test_a_tampered_allocation_is_caught(change, cause):
    free, request = pool(used={"3": 10}, maxshare=1, **NUMA), pinned(1.5, 15)
    allocation = free.allocate(request)
    assert (allocation["cpu_map"], allocation["numa_node"]) == ({"2": 100, "3": 50}, "b")
    assert cause in free.why_not(request, allocation | change)


def test_numa_memory_that_is_gone_and_unasked_pinning_are_caught():
    request = pinned(1, 15)
    allocation = pool(**NUMA).allocate(request)
    assert "does not have enough free memory" in pool(numa_used={"b": 6}, **NUMA).why_not(
        request, allocation
    )
    assert "did not ask" in pool(**NUMA).why_not(request | {"bind": False}, allocation)
