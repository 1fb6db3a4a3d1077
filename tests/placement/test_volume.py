import itertools
import json
import random

import pytest

from nodeyard.placement.errors import Malformed
from nodeyard.placement.resources import read_demand, read_supply


def pool(sizes, used=None):
    record = {"capacity": {"volumes": sizes}, "usage": {"volumes": used}}
    return read_supply({}, {}, {"volume": record}).pools["volume"]


def ask(*bindings, **more):
    return read_demand({"volume": {"volumes": bindings, **more}}).requests["volume"]


def test_a_sized_binding_takes_the_fullest_used_device_then_the_smallest_untouched():
    free = pool({"/a": 100, "/b": 100, "/c": 90, "/d": 20}, {"/a": 50, "/b": 70})
    for size, device in ((10, "/b"), (40, "/a"), (60, "/c")):
        assert free.allocate(ask(f"AUTO:/x:rw:{size}"))["bindings"] == [f"{device}:/x:rw:{size}"]
    assert free.allocate(ask("AUTO:/x:rw:91")) is None


def test_bindings_fit_where_the_greedy_choice_would_not():
    request = ask("AUTO:/x:rw:4", "AUTO:/y:rw:3", "AUTO:/z:rw:3")
    free = pool({"/a": 7, "/b": 4}, {"/a": 1})
    assert free.allocate(request)["bindings"] == ["/b:/x:rw:4", "/a:/y:rw:3", "/a:/z:rw:3"]


def test_monopolies_share_the_smallest_untouched_device_to_the_last_byte():
    free = pool({"/a": 40, "/b": 100, "/c": 200, "/d": 20}, {"/a": 1})
    allocation = free.allocate(ask("AUTO:/x:rwm:10", "AUTO:/y:rom:20"))
    assert allocation["volume_plan_request"] == {
        "AUTO:/x:rwm:10": {"/b": 34},
        "AUTO:/y:rom:20": {"/b": 66},
    }
    assert allocation["bindings"] == ["/b:/x:rw:34", "/b:/y:ro:66"]


def test_an_unlimited_volume_takes_the_roomiest_device_and_never_meets_a_monopoly():
    free, unlimited, alone = pool({"/a": 10, "/b": 20}), ask(":/x"), ask("AUTO:/y:rwm:15")
    allocation = free.allocate(unlimited)
    assert allocation["volume_plan_request"] == {"AUTO:/x:rw:0": {"/b": 0}}
    assert free.take(allocation).allocate(ask("AUTO:/z:rw:20"))
    assert free.take(allocation).allocate(alone) is None
    one = pool({"/b": 20})
    assert one.take(one.allocate(alone)).allocate(unlimited) is None


def test_requests_are_booked_and_limits_go_to_the_runtime():
    terms = {
        "volumes-request": ["AUTO:/x:rw:1KiB", "/etc/ca:/ca:ro"],
        "volumes-limit": ["/etc/ca:/ca:ro", "AUTO:/x:rw:2KiB:10:20:1KiB:0"],
        "storage-request": 6,
        "storage-limit": 2,
    }
    demand = read_demand({"volume": terms})
    assert demand.amounts == {"storage": 1030}
    allocation = pool({"/a": 1024}).allocate(demand.requests["volume"])
    assert allocation["volume_plan_request"] == {"AUTO:/x:rw:1024": {"/a": 1024}}
    assert allocation["bindings"] == ["/etc/ca:/ca:ro:0", "/a:/x:rw:2048:10:20:1024:0"]
    assert (allocation["storage_request"], allocation["storage_limit"]) == (1030, 2054)


def test_a_members_volumes_come_on_top_of_its_labels():
    label = {"storage": 100, "volume": {"volumes": ["AUTO:/x:rw:10"]}}
    demand = read_demand(label, {"volume": {"volumes": ["AUTO:/x:rw:5", "AUTO:/y:rw:1"]}})
    assert demand.amounts == {"storage": 111}


def test_a_host_with_plain_storage_serves_plain_mounts_only():
    plain = read_supply({"storage": 100}, {}, {}).pools["volume"]
    assert plain.allocate(ask("/srv:/srv", storage=5))["bindings"] == ["/srv:/srv:rw:0"]
    assert plain.allocate(ask("AUTO:/x:rw:1")) is None


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"volumes": ["/x"]}, "volume.volumes.0: '/x' is not a binding"),
        ({"volumes": "AUTO:/x"}, "expected a list"),
        ({"volumes": ["AUTO:x"]}, "must start with /"),
        ({"volumes": ["AUTO:/x:10GiB"]}, "the flags '10GiB' are unknown"),
        ({"volumes": ["AUTO:/x:rw:-1"]}, "negative"),
        ({"volumes": ["AUTO:/x:rwm"]}, "needs a size"),
        ({"volumes": ["/a:/x:rwm:1"]}, "needs the source AUTO"),
        ({"volumes": [":/x", "/a:/x"]}, "volumes.1: the destination '/x' is bound twice"),
        ({"volumes-request": [":/x:ro"], "volumes-limit": [":/x:rw"]}, "must have the same"),
        ({"volumes-request": [":/x"], "volumes-limit": [":/y"]}, "must have the same"),
        ({"volumes": [f":/{n}:rw:1" for n in range(13)]}, "pass the limit of 12"),
    ],
)
def test_a_bad_request_is_refused(terms, message):
    with pytest.raises(Malformed, match=message):
        read_demand({"volume": terms})


def is_valid(sizes, used, wanted, devices):
    """`wanted` has a size and whether it is a monopoly, for each binding."""
    alone = {device for (_, monopoly), device in zip(wanted, devices, strict=True) if monopoly}
    for device in set(devices):
        here = [each for each, chosen in zip(wanted, devices, strict=True) if chosen == device]
        free = sizes[device] - used[device]
        if not free or sum(size for size, _ in here) > free:
            return False
        if device in alone and (used[device] or not all(monopoly for _, monopoly in here)):
            return False
    return len(alone) <= 1


def test_it_agrees_with_brute_force_and_a_refusal_lasts():
    dice, refusals = random.Random(1), 0
    for _ in range(1200):
        sizes = {device: dice.randint(5, 12) for device in ("/a", "/b", "/c")}
        used = {device: dice.choice((0, 0, 1, 5)) for device in sizes}
        amounts = [dice.choice((0, 2, 3, 3, 4, 4, 5, 7)) for _ in range(dice.randint(3, 5))]
        wanted = [(size, size > 0 and dice.random() < 0.12) for size in amounts]
        request = ask(*(f"AUTO:/{i}:rw{'m' * m}:{size}" for i, (size, m) in enumerate(wanted)))
        free = pool(sizes, used)
        if allocation := free.allocate(request):
            devices = [binding.partition(":")[0] for binding in allocation["bindings"]]
            assert is_valid(sizes, used, wanted, devices)
            assert free.why_not(request, json.loads(json.dumps(allocation))) is None
            continue
        refusals += 1
        for devices in itertools.product(sizes, repeat=len(wanted)):
            assert not is_valid(sizes, used, wanted, devices)
        if other := free.allocate(ask(dice.choice((":/o", ":/o:rw:1", ":/o:rwm:1")))):
            assert free.take(other).allocate(request) is None
    assert 150 < refusals < 900


def test_allocations_hold_in_any_order():
    dice = random.Random(2)
    for _ in range(100):
        start = free = pool({"/a": 4, "/b": 6, "/c": 8})
        served = []
        for _ in range(6):
            request = ask(dice.choice((":/x", ":/x:rw:2", ":/x:rw:4", ":/x:rwm:3")))
            if allocation := free.allocate(request):
                served.append((request, allocation))
                free = free.take(allocation)
        for request, allocation in dice.sample(served, len(served)):
            assert start.why_not(request, allocation) is None
            start = start.take(allocation)


@pytest.mark.parametrize(
    ("plan", "change", "cause"),
    [
        ({"AUTO:/x:rw:5": {"/d": 5}}, {}, "/d is too full for /x"),
        ({"AUTO:/x:rw:5": {"/e": 5}}, {}, "/e does not exist"),
        ({"AUTO:/x:rw:5": {"/a": 1}}, {}, "its volume_plan_request is not"),
        ({"AUTO:/x:rw:5": {"/a": 3, "/c": 2}}, {}, "/x is not on one device"),
        ({"AUTO:/x:rw:5": {"/b": 5}}, {}, "holds nothing else"),
        ({"AUTO:/y:rwm:5": {"/d": 4}}, {}, "/d is too full for /y"),
        ({"AUTO:/y:rwm:5": {"/a": 19}, "AUTO:/x:rw:5": {"/c": 5}}, {}, "holds nothing else"),
        ({"AUTO:/y:rwm:5": {"/b": 5}}, {}, "its volume_plan_request is not"),
        ({}, {"bindings": ["/:/x:rw:5"]}, "its bindings is not"),
        ({}, {"storage_request": 0}, "its storage_request is not"),
        ({}, {"volume_plan_request": None}, "/x is not on one device"),
    ],
)
def test_a_tampered_allocation_is_caught(plan, change, cause):
    free = pool({"/a": 20, "/b": 10, "/c": 30, "/d": 4}, {"/a": 1})
    request = ask("AUTO:/x:rw:5", "AUTO:/y:rwm:5")
    allocation = free.allocate(request)
    assert allocation["bindings"] == ["/a:/x:rw:5", "/b:/y:rw:10"]
    allocation["volume_plan_request"] |= plan
    assert cause in free.why_not(request, allocation | change)
