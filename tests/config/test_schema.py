"""The schema for editors accepts what the loader does, and marks mistakes."""

import json

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from nodeyard.config.loading import load_config
from tests.config.test_loading import CLEAN, SAVED
from tests.support.docs import documented, example_files
from tests.support.processes import nodeyard

DOCUMENTED = [block for block in documented("config") if "driver: acme" not in block]


@pytest.fixture(scope="module")
def faults():
    schema = json.loads(nodeyard("config", "schema").stdout)
    Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(schema)
    return lambda text: list(validator.iter_errors(YAML(typ="safe").load(text)))


def test_good_configs_pass(faults):
    saved = [
        SAVED[name]
        for name in ("quoted numbers", "empty keys", "unlimited", "anchors and merge keys")
    ]
    variable = CLEAN.replace("priority: 100", "priority: ${P}")
    examples = [path.read_text() for path in example_files("config")]
    for text in (CLEAN, variable, *saved, *examples, *DOCUMENTED):
        assert faults(text) == [], text


def test_the_configs_in_the_docs_load(tmp_path):
    assert len(DOCUMENTED) >= 2
    for name in ("server.pem", "server.key"):
        (tmp_path / name).touch()
    for text in DOCUMENTED:
        (tmp_path / "c.yaml").write_text(text)
        assert load_config(tmp_path / "c.yaml").warnings == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("providers", "provider"),
        ("driver: fake", "driver: fkae"),
        ("boot-time", "boot-tim"),
        ("90s", "90"),
        ("cores: 1", "cores: many"),
        ("cores: 1", "flavor: large"),
        ("driver: fake", "driver: local"),
        ("min-ready: 2", "min-ready: -1"),
    ],
)
def test_mistakes_are_marked_in_our_keys_and_in_a_drivers(faults, old, new):
    assert faults(CLEAN.replace(old, new))
