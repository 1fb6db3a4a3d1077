"""Demands and supplies, and finding a plugin."""

import importlib
import sys

import pytest

from nodeyard.placement.errors import Malformed
from nodeyard.placement.resources import read_demand, read_supply
from nodeyard.placement.resources.plugin import find_plugin
from tests.support.docs import blocks_of

GIB = 1 << 30


def test_any_name_is_a_counter_and_sizes_take_units():
    demand = read_demand({"cores": "1.5", "memory": "4GiB", "gpu": 2, "hbm": "1GB", "disk": 7})
    assert demand.amounts == {"cores": 1.5, "memory": 4 * GIB, "gpu": 2, "hbm": 10**9, "disk": 7}
    assert demand.requests == {}


def test_a_later_layer_adds_and_raises_but_never_lowers():
    label = {"cores": 4, "memory": 100, "cpumem": {"bind": True, "memory-request": 200}}
    member = {"cores": 1, "gpu": 1, "cpumem": {"bind": False, "memory_request": 150}}
    demand = read_demand(label, member)
    assert demand.amounts == {"cores": 4, "memory": 200, "gpu": 1}
    assert demand.requests == read_demand(label).requests
    assert read_demand(label, {"cores": 6}).requests["cpumem"]["cpu_request"] == 6


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"cores": -1}, "cores: it is negative"),
        ({"memory": "-1GiB"}, "memory: it is negative"),
        ({"cores": float("nan")}, "cores: nan is not a number"),
        ({"cores": float("inf")}, "cores: it is above the limit"),
        ({"cores": 10**400}, "cores: it is above the limit"),
        ({"cores": True}, "cores: True is not a number"),
        ({"cores": "500m"}, "cores: '500m' is not a number"),
        ({"cores": None}, "cores: it has no amount"),
        ({"cores:2": None}, "put a space after the colon"),
        ({"memory": "4m"}, "memory: the unit of '4m' is ambiguous"),
        ({"gpu": [1]}, "gpu: this is not a number"),
        ({"cpumen": {}}, "no resource plugin 'cpumen'; did you mean 'cpumem'"),
        ({"cpumem": {"bnid": True}}, "cpumem.bnid: unknown key 'bnid'; did you mean 'bind'"),
        (dict.fromkeys(map(str, range(1001)), 1), "1,001 resources pass the limit of 1,000"),
    ],
)
def test_a_bad_demand_gets_its_place_and_cause(resources, message):
    with pytest.raises(Malformed, match=message):
        read_demand(resources)


def test_records_imply_plain_amounts():
    records = {
        "cpumem": {
            "capacity": {"cpu": 2, "cpu_map": {"0": 100, "3": 100}, "memory": 64, "numa": None},
            "usage": {"cpu": 0.5, "cpu_map": None, "memory": 8, "numa_memory": None},
        },
        "volume": {"capacity": {"volumes": {"/a": 10, "/b": 20}}, "usage": {"volumes": {"/a": 3}}},
    }
    supply = read_supply({"gpu": 1}, {"memory": 4}, records)
    assert supply.capacity == {"gpu": 1, "cores": 2, "memory": 64, "storage": 30}
    assert supply.usage == {"cores": 0.5, "memory": 8, "storage": 3}
    assert read_supply({"memory": 32}, {}, records).capacity["memory"] == 32


def test_plain_hosts_share_one_default_pool():
    first, second = (read_supply({"cores": 4}, {"cores": used}, {}) for used in (0, 2))
    assert first.pools["cpumem"] is second.pools["cpumem"]
    assert read_supply({"gpu": 4}, {}, {}).pools == {}
    assert read_supply({"cores": 10**9}, {}, {}).pools == {}


def test_a_bad_record_gets_its_place():
    with pytest.raises(Malformed) as caught:
        read_supply({}, {}, {"cpumem": {"usage": {"cpu_map": {"0": -5}}}})
    assert caught.value.place == ("resources", "cpumem", "usage", "cpu_map", "0")


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(source):
        (tmp_path / "acme_ports.py").write_text(source)
        info = tmp_path / "acme_ports-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-ports\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[nodeyard.resources]\nports = acme_ports:Ports\n")
        monkeypatch.syspath_prepend(tmp_path)
        importlib.invalidate_caches()

    yield install
    find_plugin.cache_clear()
    sys.modules.pop("acme_ports", None)


def test_the_documented_plugin_works_once_it_is_installed(install):
    with pytest.raises(Malformed, match="no resource plugin 'ports'"):
        read_demand({"ports": {"port": 80}})
    install(*blocks_of("docs/using/resources.md", "python"))
    pool = read_supply({}, {}, {"ports": {"usage": {"taken": [22]}}}).pools["ports"]
    web, ssh = (read_demand({"ports": {"port": port}}).requests["ports"] for port in (80, 22))
    assert pool.allocate(ssh) is None
    assert pool.allocate(web) == {"port": 80}
    assert pool.take({"port": 80}).allocate(web) is None


@pytest.mark.parametrize(
    ("source", "message"),
    [("import absent", "cannot be loaded: ModuleNotFoundError"), ("class Ports: ...", "subclass")],
)
def test_a_broken_plugin_troubles_only_those_who_name_it(install, source, message):
    install(source)
    assert read_demand({"ports": 2, "cores": 1, "cpumem": {}}).amounts["ports"] == 2
    assert "acme_ports" not in sys.modules
    with pytest.raises(Malformed, match=message):
        read_demand({"ports": {}})
