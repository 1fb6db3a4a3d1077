"""From plain data to a stack."""

import copy
import json
import random

import pytest

from nodeyard.placement.errors import Malformed
from nodeyard.placement.problem import Colocation, Level, Rule, Strategy
from nodeyard.placement.stack import GroupSpec, NodeSpec, StackSpec
from nodeyard.placement.stack_file import read_stack, write_stack
from nodeyard.util import limits

FULL = {
    "name": "shop",
    "provider": "cloud",
    "strategy": "spread",
    "nodes": {
        "db": {"label": "large", "count": 3, "max-per-host": 2, "excluded_hosts": ["h1"]},
        "web": {
            "resources": {"cores": 2, "memory": "1KiB", "cpumem": {"bind": True}},
            "hosts": [],
            "zone": 1,
            "attributes": {"ssd": True},
        },
        "idle": {"count": 0},
    },
    "groups": {
        "near": {"type": "affinity", "members": ["db-0", "web"]},
        "apart": {"type": "quorum_diversity", "level": "Rack", "members": ["near"], "name": "q"},
    },
    "colocations": [{"beside": "db", "of": "web", "most": 0}],
}


def stack(nodes=None, **groups):
    """Each group is `TYPE LEVEL MEMBER…`."""
    words = {key: text.split() for key, text in groups.items()}
    specs = {key: {"type": w[0], "level": w[1], "members": w[2:]} for key, w in words.items()}
    return {"name": "s", "nodes": nodes or {"db": {"count": 3}, "web": {}}, "groups": specs}


def test_every_key_is_read_and_written_back():
    spec = read_stack(FULL)
    assert spec == StackSpec(
        name="shop",
        provider="cloud",
        strategy=Strategy.SPREAD,
        nodes={
            "db": NodeSpec(label="large", count=3, max_per_host=2, excluded_hosts=("h1",)),
            "web": NodeSpec(
                resources={"cores": 2, "memory": 1024, "cpumem": {"bind": True}},
                hosts=(),
                zone="1",
                attributes={"ssd": "true"},
            ),
            "idle": NodeSpec(count=0),
        },
        groups={
            "near": GroupSpec(type=Rule.AFFINITY, members=("db-0", "web")),
            "apart": GroupSpec(type=Rule.QUORUM, level=Level.RACK, members=("near",), name="q"),
        },
        colocations=(Colocation(beside="db", of="web", most=0),),
    )
    assert read_stack(json.loads(json.dumps(write_stack(spec)))) == spec


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "expected a mapping"),
        ({"nodes": {"a": {}}}, "the key 'name' is missing"),
        ({"hosts": {}}, "this looks like a hosts file"),
        (FULL | {"name": "a/b"}, "name: 'a/b' is not a valid name"),
        (FULL | {"name": ".."}, "name: '..' is not a valid name"),
        (FULL | {"name": "a" * 64}, "name: the name is longer than the limit of 63"),
        (FULL | {"nodes": {}}, "nodes: a stack needs at least one node"),
        (FULL | {"group": {}}, "group: unknown key 'group'; did you mean 'groups'"),
        (FULL | {"strategy": "pak"}, "strategy: 'pak' is unknown; did you mean 'pack'"),
        (
            FULL | {"colocations": [{"beside": "db", "of": "wbe", "most": 1}]},
            "colocations.0.of: there is no node 'wbe'; did you mean 'web'",
        ),
        (stack({"a\n": {}}), "is not a valid name"),
        (stack({"a": {"\ud800": 1}}), r"nodes.a.\\ud800: unknown key"),
        (stack({"a": {"count": -1}}), "nodes.a.count: it is negative"),
        (stack({"a": {"count": 1.5}}), "nodes.a.count: expected a whole number"),
        (stack({"a": {"count": 10**12}}), "nodes.a.count: .* pass the limit of 500,000"),
        (stack({"a": {"max-per-host": 0}}), "must be at least 1"),
        (stack({"a": {"max-per-host": 1, "max_per_host": 1}}), "it repeats 'max-per-host'"),
        (stack({"a": {"host-count": 2}}), "nodes.a.host-count: it needs the strategy each"),
        (stack({"a": {"hosts": "h1"}}), "nodes.a.hosts: expected a list"),
        (stack({"a": {"resources": {"x": -2}}}), "nodes.a.resources.x: it is negative"),
        (stack({"a": {"resources": {"cpumem": {"bind": True}}}}), "pinning needs"),
        (stack({"a": {"count": 2}, "a-1": {}}), "nodes.a-1: a member of the node a has this name"),
        (stack(db="diversity host web"), "groups.db: a node has this name too"),
        (stack(g="diversity host wbe"), "groups.g.members.0: unknown member 'wbe'; did you mean"),
        (stack(g="diversity host web db-3"), "members.1: .* the node db has db-0 to db-2"),
        (stack(g="diversity host db-01"), "unknown member 'db-01'"),
        (stack(g="diversity host db-0") | {"strategy": "each"}, "list the node db"),
        (stack(g="diversity row db"), "groups.g.level: 'row' is unknown"),
        (stack(g="affinity host g"), "groups.g.members: these groups form a cycle: g -> g"),
        (stack(a="affinity host b", b="affinity host c", c="affinity host b"), ": b -> c -> b"),
        (
            stack(a="diversity rack b", b="diversity host db"),
            "a.members.0: diversity can nest only",
        ),
        (stack(a="affinity host b", b="affinity rack db"), "b is at rack level, so it cannot nest"),
        (
            stack(a="exclusivity host db", b="exclusivity host c", c="affinity host web db-1"),
            "groups.b.members.0: db-1 is already in a",
        ),
    ],
)
def test_a_fault_gets_its_place_and_cause(data, message):
    with pytest.raises(Malformed, match=message):
        read_stack(data)


@pytest.mark.parametrize(
    "data",
    [
        stack(a="affinity rack b", b="diversity host db"),
        stack(a="exclusivity host db", b="exclusivity rack db"),
        stack(a="exclusivity host db db-0 db"),
        stack({"a": {"count": 2}, "a-2": {}}),
        stack({"a": {"label": "has-cores", "resources": {"cpumem": {"bind": True}}}}),
    ],
)
def test_what_only_looks_like_a_fault_is_read(data):
    assert read_stack(data).groups.keys() == data["groups"].keys()


def test_two_groups_cannot_share_a_name():
    data = stack(a="diversity host db", b="diversity host web")
    for group in data["groups"].values():
        group["name"] = "same"
    with pytest.raises(Malformed, match=r"groups\.b\.name: the group a has this name too"):
        read_stack(data)


def test_a_chain_deeper_than_pythons_stack_gets_its_cause():
    chain = {f"g{n}": f"affinity host g{n + 1}" for n in range(3000)}
    deepest = dict(list(chain.items())[-999:])
    assert len(read_stack(stack(**deepest, g3000="affinity host db")).groups) == 1000
    with pytest.raises(Malformed, match="1,001 nested groups pass the limit of 1,000"):
        read_stack(stack(**chain, g3000="affinity host db"))
    with pytest.raises(Malformed, match=r"cycle: g0 -> g1 -> g2 -> g3 -> \.\.\. -> g2999"):
        read_stack(stack(**chain, g3000="affinity host g0"))


def test_nesting_cannot_multiply_the_members_without_limit():
    count = limits.GROUP_MEMBERSHIPS // 100
    chain = {f"g{n}": f"affinity zone g{n + 1}" for n in range(100)}
    with pytest.raises(Malformed, match="pass the limit of 10,000,000"):
        read_stack(stack({"a": {"count": count}}, **chain, g100="affinity zone a"))


def test_mangled_data_is_read_or_is_malformed():
    dice, read = random.Random(1), 0
    junk = (None, True, -1, 2, 1e308, 10**400, "", "db", "near", "é/", [], [[]], {}, {"a": {}})
    for _ in range(1500):
        holder = data = copy.deepcopy(FULL)
        while True:
            key = dice.choice(list(holder if isinstance(holder, dict) else range(len(holder))))
            if not (holder[key] and isinstance(holder[key], dict | list) and dice.random() < 0.8):
                break
            holder = holder[key]
        holder[key] = dice.choice(junk)
        try:
            spec = read_stack(data)
        except Malformed:
            continue
        read += 1
        assert read_stack(json.loads(json.dumps(write_stack(spec)))) == spec
    assert read > 100
