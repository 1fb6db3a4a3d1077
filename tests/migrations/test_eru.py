import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeyard.migrations.engine import Engine
from nodeyard.migrations.eru import Eru
from nodeyard.placement.resources import read_supply
from tests.support.migrations import StandIn, node, parsed, workload

CPUMEM, VOLUME = "/resource/cpumem/n1", "/resource/volume/n1"


def attempt(items, direction):
    store = StandIn(items)
    outcomes = Engine(store, None, dry_run=False).migrate(Eru(), direction)
    return {each.key: each.cause for each in outcomes if each.cause}, store.items


def convert(items, direction="upgrade"):
    failures, after = attempt(items, direction)
    assert not failures
    return after


def edit(items, keys, change):
    for key in keys:
        change(record := json.loads(items[key]))
        items[key] = json.dumps(record)


def test_a_node_gets_capacity_and_usage_and_keeps_its_own_keys():
    after = convert(node())
    assert json.loads(after.pop(CPUMEM)) == {
        "capacity": {
            "cpu": 2,
            "cpu_map": {"0": 100, "1": 100},
            "memory": 8000,
            "numa": {"0": "0", "1": "1"},
            "numa_memory": {"0": 4000, "1": 4000},
        },
        "usage": {
            "cpu": 1.3,
            "cpu_map": {"0": 100, "1": 30},
            "memory": 3000,
            "numa_memory": {"0": 3000, "1": 0},
        },
    }
    assert json.loads(after.pop(VOLUME)) == {
        "capacity": {"volumes": {"/sda0": 1000, "/sda1": 500}, "storage": 2000},
        "usage": {"volumes": {"/sda0": 100, "/sda1": 5}, "storage": 200},
    }
    assert after == node()


@pytest.mark.parametrize(
    ("total", "free", "used"),
    [(None, {"a": 1}, None), ({"a": 5}, None, {"a": 5}), ({"a": 5}, {"b": 1}, {"a": 5})],
)
def test_subtracting_maps(total, free, used):
    after = parsed(convert(node(init_volume=total, volume=free)))
    assert after[VOLUME]["usage"]["volumes"] == used


def test_upgraded_nodes_load_into_our_plugins():
    def supply(items):
        after = parsed(convert(items))
        return read_supply(None, None, {"cpumem": after[CPUMEM], "volume": after[VOLUME]})

    full = supply(node())
    assert full.capacity == {"cores": 2, "memory": 8000, "storage": 2000}
    assert full.usage == {"cores": 1.3, "memory": 3000, "storage": 200}
    assert full.pools["cpumem"].free == (0, 70)
    assert full.pools["cpumem"].numa_free == (("0", 1000), ("1", 4000))
    assert full.pools["volume"].free == (("/sda0", 900), ("/sda1", 495))
    nulls = dict.fromkeys(("numa", "numa_memory", "init_numa_memory", "volume", "init_volume"))
    assert supply(node(**nulls)).capacity == full.capacity


def test_a_workload_gets_its_arguments_under_all_three_keys():
    before, after = parsed(workload()), parsed(convert(workload()))
    assert after.keys() == before.keys()
    for key, record in after.items():
        assert record.pop("engine_args") == {
            "cpu": 1.5,
            "memory": 3500,
            "storage": 200,
            "cpu_map": {"0": 100, "1": 30},
            "numa_node": "0",
            "volume": ["/etc:/host:ro", "/sda0:/data:rw:100", "/sda1:/ref:ro:5"],
        }
        assert record.pop("resource_args") == {
            "cpumem": {
                "cpu_request": 1.3,
                "cpu_limit": 1.5,
                "cpu_map": {"0": 100, "1": 30},
                "memory_request": 3000,
                "memory_limit": 3500,
                "numa_node": "0",
            },
            "volume": {
                "volumes_request": ["AUTO:/data:rwm:90"],
                "volumes_limit": record["volume_limit"],
                "volume_plan_request": {"AUTO:/data:rwm:90": {"/sda0": 90}},
                "volume_plan_limit": record["volume_plan_limit"],
                "storage_request": 150,
                "storage_limit": 200,
            },
        }
        assert record == before[key]


def test_a_downgrade_goes_by_the_newer_records_as_they_stand():
    items = convert(node() | workload())
    edit(items, [VOLUME], lambda it: it["usage"].update(volumes={"/sda1": 7}, storage=1))
    edit(items, workload(), lambda it: it["resource_args"]["cpumem"].update(cpu_limit=4))
    assert convert(items) == items, "a second upgrade brought stale figures back"
    now = {"volume": {"/sda0": 1000, "/sda1": 493}, "volumeused": 7, "storage_cap": 1999}
    assert parsed(convert(items, "downgrade")) == parsed(node(**now) | workload(cpu_quota_limit=4))


def test_records_made_in_the_newer_layout_get_all_the_older_fields():
    items = convert(node() | workload())
    for key, record in parsed(items).items():
        if key not in (CPUMEM, VOLUME):
            kept = {"name", "podname", "id", "resource_args", "engine_args"} & record.keys()
            items[key] = json.dumps({name: record[name] for name in kept})
    assert convert(items) == items
    assert parsed(convert(items, "downgrade")) == parsed(node() | workload())


def test_unknown_fields_among_the_newer_ones_outlast_both_directions():
    items = convert(node() | workload())
    edit(items, [VOLUME], lambda it: it["capacity"].update(disks=[1]))
    edit(items, workload(), lambda it: it["resource_args"].update(gpu={"count": 1}))
    older = convert(items, "downgrade")
    assert json.loads(older[VOLUME]) == {"capacity": {"disks": [1]}}
    assert json.loads(older["/workloads/w1"])["resource_args"] == {"gpu": {"count": 1}}
    assert parsed(convert(older)) == parsed(items)


def test_no_number_loses_a_digit():
    odd = '"odd":[18446744073709551617,0.10000000000000000001,1e400,1.0]'
    items = {key: value[:-1] + f",{odd}}}" for key, value in workload().items()}
    assert odd in convert(convert(items), "downgrade")["/workloads/w1"]


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        (workload(volume_plan_limit={"AUTO:/data": {"/sda0": 1}}), "not SOURCE:DEST:FLAGS"),
        (workload(volume_limit="AUTO:/data"), "volume_limit is not a list"),
        (workload() | {"/workloads/w1": "{}"}, "its copy /workloads/w1 differs"),
        (node(memcap="lots"), "memcap is not a whole number"),
        (node(cpu={"0": True}), "cpu['0'] is not a whole number"),
        (node() | {VOLUME: "[]"}, f"{VOLUME} is not a JSON object"),
        ({"/node/web:pod/n1": '{"name"'}, "it is not JSON"),
        ({"/node/web:pod/n1": '{"name": "\udcff"}'}, "it is not UTF-8"),
        ({"/node/web:pod/n1": "{}"}, "neither layout"),
        ({"/deploy/app/w1": "{}"}, "its key is not /deploy/APP/ENTRY/NODE/ID"),
    ],
)
def test_a_bad_record_is_named_and_left_alone(items, cause):
    failures, after = attempt(items, "upgrade")
    assert list(failures) == [next(iter(items))]
    assert cause in failures[next(iter(items))]
    assert after == items


amounts = st.integers(0, 2**63 - 1)
names = st.sampled_from(["0", "1", "/sda0", "/dé"])
balances = st.none() | st.dictionaries(names, st.tuples(amounts, amounts))
bindings = st.sampled_from(["AUTO:/a:rw:1", "AUTO:/b:rwm:2", "AUTO:/c:wo", "/x:/y:ro"])
plans = st.none() | st.dictionaries(bindings, st.dictionaries(names, amounts, max_size=2))
unknown = st.none() | st.text() | st.integers() | st.lists(st.floats(-1e300, 1e300), max_size=2)


@st.composite
def older_records(draw):
    host = {"cpuused": draw(st.floats(0, 64)), "extra": draw(unknown)}
    for name in ("cpu", "numa_memory", "volume"):
        pairs = draw(balances)
        host[f"init_{name}"] = pairs and {key: total for key, (total, _) in pairs.items()}
        host[name] = pairs and {key: free for key, (_, free) in pairs.items()}
    host["volumeused"] = sum(total - free for total, free in (pairs or {}).values())
    for name in ("memcap", "init_memcap", "storage_cap", "init_storage_cap"):
        host[name] = draw(amounts)
    work = {"extra": draw(unknown), "cpu": draw(st.none() | st.dictionaries(names, amounts))}
    for end in ("request", "limit"):
        work[f"cpu_quota_{end}"] = draw(st.floats(0, 64))
        work[f"memory_{end}"], work[f"storage_{end}"] = draw(amounts), draw(amounts)
        work[f"volume_{end}"] = draw(st.none() | st.lists(bindings, max_size=3))
        work[f"volume_plan_{end}"] = draw(plans)
    return node(**host) | workload(**work)


@settings(max_examples=60)
@given(older_records())
def test_downgrade_undoes_upgrade_and_repeating_either_changes_nothing(items):
    newer = convert(items)
    older = convert(newer, "downgrade")
    assert newer.keys() - items.keys() == {CPUMEM, VOLUME}
    assert parsed(older) == parsed(items)
    assert convert(newer) == newer
    assert convert(older, "downgrade") == older
