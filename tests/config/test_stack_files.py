"""Stack files and hosts files, as people save them and as they get them wrong."""

import json

import pytest

from nodeyard.config import yaml_tree
from nodeyard.config.data_file import DataFile
from nodeyard.config.errors import ConfigError
from nodeyard.config.stack_files import load_stack
from nodeyard.placement.hosts_file import read_hosts
from nodeyard.util import limits
from tests.support.docs import documented, example_files

YAML = "name: shop\nnodes:\n  db: {count: 3, resources: {memory: 1KiB, cores: 2.50}}\n"
JSON = json.dumps(
    {"name": "shop", "nodes": {"db": {"count": 3, "resources": {"memory": 1024, "cores": 2.5}}}},
    indent=1,
)


def load_hosts(path):
    file = DataFile(path)
    with file.locating():
        return read_hosts(file.data)


@pytest.fixture
def save(tmp_path):
    def save(text, name="f.yaml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def fault(load, path):
    with pytest.raises(ConfigError) as caught:
        load(path)
    return str(caught.value).removeprefix(f"{path.parent}/")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_yaml_and_json_read_alike_however_they_are_saved(save, encoding):
    clean = load_stack(save(YAML))
    assert clean.nodes["db"].resources == {"memory": 1024, "cores": 2.5}
    for text, name in ((YAML, "f.yaml"), (JSON, "f.json")):
        assert load_stack(save(text.replace("\n", "\r\n"), name, encoding)) == clean


def test_json_never_meets_the_yaml_parser_whatever_its_name(save, monkeypatch):
    assert load_stack(save("{name: shop, nodes: {db: {}}}")).name == "shop"
    monkeypatch.delattr(yaml_tree, "parse")
    assert load_stack(save(f"\n {JSON}", "f.yaml")) == load_stack(save(JSON, "f"))


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (YAML.replace("3", "-3"), "f.yaml", "f.yaml:3: nodes.db.count: it is negative"),
        (YAML + "  db: {}\n", "f.yaml", "f.yaml:4: the key 'db' is repeated"),
        (
            YAML.replace("2.50", ".nan"),
            "f.yaml",
            "f.yaml:3: nodes.db.resources.cores: '.nan' is not",
        ),
        (JSON.replace("3", "-3"), "f.json", "f.json: nodes.db.count: it is negative"),
        (JSON.replace("2.5", "NaN"), "f.json", "f.json: nodes.db.resources.cores: NaN is not"),
        (
            JSON.replace("memory", "cores"),
            "f",
            "f: nodes.db.resources: the key 'cores' is repeated",
        ),
        (JSON.replace("2.5", "2.5,"), "f.json", "f.json:9: not valid JSON at column 4"),
        (JSON.replace("2.5", "9" * 5000), "f.json", "f.json: a number is above the limit"),
        ('{"a":' * 100_000, "f.json", "f.json: nesting is deeper than the limit"),
        (" \n", "f.json", "f.json: is empty"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_gets_its_file_place_and_cause(save, text, name, message):
    assert fault(load_stack, save(text, name)).startswith(message)


def test_the_size_limits_name_themselves(save, monkeypatch):
    monkeypatch.setattr(limits, "STACK_YAML_BYTES", 10)
    assert "limit of 10B for YAML; write it as JSON" in fault(load_stack, save(YAML))
    assert load_stack(save(JSON)).name == "shop"
    monkeypatch.setattr(limits, "STACK_FILE_BYTES", 10)
    assert "larger than the limit of 10B" in fault(load_stack, save(JSON))


def test_a_host_takes_the_files_defaults_and_keeps_its_spellings(save):
    text = """
overcommit: {cores: 4, memory: 1.5}
standby: 10%
hosts:
  01: {rack: 007, zone: 1, attributes: {os: 22.10, ssd: True}, capacity: {cores: 08}}
  h2: {overcommit: {cores: 2}, standby: 0, disabled: true}
"""
    first, second = (listed.host for listed in load_hosts(save(text)).hosts)
    assert (first.name, first.rack, first.zone) == ("01", "007", "1")
    assert first.attributes == {"os": "22.10", "ssd": "true"}
    assert first.usable("cores") == pytest.approx(28.8)
    assert (second.overcommit, second.standby) == ({"cores": 2, "memory": 1.5}, 0)
    assert (first.closed, second.closed) == (None, "disabled")


def test_a_field_says_what_a_value_means_whichever_yaml_it_is_written_in(save):
    text = """
hosts:
  no:
    rack: 010
    disabled: yes
    capacity: {cores: 0x10, memory: 1_024, disk: 0o20, gpus: 0b11, ports: 1e3}
    attributes: {on: off, 0400: 0o17, at: 1:30, since: 2024-01-01, sign: =, n: 1_000}
  010: {disabled: Off}
"""
    first, second = (listed.host for listed in load_hosts(save(text)).hosts)
    assert (first.name, first.rack, second.name) == ("no", "010", "010")
    assert (first.closed, second.closed) == ("disabled", None)
    assert first.capacity == {"cores": 16, "memory": 1024, "disk": 16, "gpus": 3, "ports": 1000}
    assert first.attributes == {
        "on": "off",
        "0400": "0o17",
        "at": "1:30",
        "since": "2024-01-01",
        "sign": "=",
        "n": "1_000",
    }


def test_a_count_with_a_leading_zero_is_refused_unless_it_is_quoted(save):
    text = YAML.replace("count: 3", "count: 010")
    assert "f.yaml:3: nodes.db.count: 010 is 8 in YAML 1.1" in fault(load_stack, save(text))
    assert load_stack(save(text.replace("010", '"010"'))).nodes["db"].count == 10


@pytest.mark.parametrize(
    ("host", "message"),
    [
        ("capacity: {cores: -1}", "capacity.cores: it is negative"),
        ("capacty: {}", "capacty: unknown key 'capacty'; did you mean 'capacity'"),
        ("standby: 10", "standby: write a percentage such as 10%"),
        ("standby: 101%", "standby: it cannot be above 100%"),
        ("overcommit: 2", "overcommit: expected a ratio for each resource"),
        ("overcommit: {cores: 0}", "overcommit.cores: a ratio must be above 0"),
        ("disabled: never", "disabled: expected true or false"),
        ("capacity: {cores: 010}", "capacity.cores: 010 is 8 in YAML 1.1 and 10 in YAML 1.2"),
        ("capacity: {memory: 0400}", "capacity.memory: 0400 is 256 in YAML 1.1 and 400 in"),
        ("capacity: {cores: 1:30}", "capacity.cores: '1:30' is not a number"),
        ("resources: {cpumem: {cpu: 2}}", "resources.cpumem.cpu: unknown key 'cpu'"),
        ("others: [{groups: [db]}]", "others.0.groups: 'db' is not under `groups`"),
    ],
)
def test_a_bad_host_gets_its_line_and_cause(save, host, message):
    text = f"hosts:\n  h1:\n    {host}\n"
    assert fault(load_hosts, save(text)).startswith(f"f.yaml:3: hosts.h1.{message}")


@pytest.mark.parametrize(("kind", "load"), [("stack", load_stack), ("hosts", load_hosts)])
def test_the_examples_are_valid(save, kind, load):
    blocks, files = documented(kind), example_files(kind)
    assert blocks
    assert files
    for text in (*blocks, *(path.read_text() for path in files)):
        assert load(save(text))
