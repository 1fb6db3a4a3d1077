"""The Mesos driver's config."""

import subprocess
import sys

import pytest

from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import load_config

CONFIG = """\
providers:
  cloud:
    driver: mesos
    options:
      marathon: {servers: "http://127.0.0.1:1/"}
      group: ci/nodes/
    labels:
      small: {command: [sleep, 600], cores: 1}
"""
SERVERS = '"http://127.0.0.1:1/"'


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "c.yaml").write_text(text)
        return load_config(tmp_path / "c.yaml").providers["cloud"]

    return load


def test_values_are_taken_as_people_write_them(load):
    more = "environment: {N: 1.10, B: true}, constraints: [[rack, is, 07]], ports: {http: }"
    provider = load(CONFIG.replace("cores: 1", more))
    label = provider.labels["small"]
    assert provider.options.marathon.servers == ["http://127.0.0.1:1"]
    assert provider.options.group == "/ci/nodes"
    assert label.command == ["sleep", "600"]
    assert label.environment == {"N": "1.10", "B": "true"}
    assert label.constraints == [["rack", "IS", "07"]]
    assert list(label.ports) == ["http"]
    assert load(CONFIG.replace("[sleep, 600]", "true")).labels["small"].command == "true"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (SERVERS, "marathon:8080", ":5: .*expected a URL such as"),
        (SERVERS, '"http://marathon:port"', "expected a URL such as"),
        (SERVERS, "[]", "must not be empty"),
        (SERVERS, f"{SERVERS}, username: me", "`username` and `password` go together"),
        (SERVERS, f"{SERVERS}, username: me, password: p, token: t", "but not both"),
        ("ci/nodes/", "/a_B!", ":6: .*a group takes lower-case letters"),
        ("ci/nodes/", "ci/../prod", "a group takes"),
        ("ci/nodes/", "/", "a group takes"),
        ("group: ci/nodes/", f"mesos: {{servers: {SERVERS}}}", "`mesos` needs `role`"),
        ("command: [sleep, 600], ", "", "give a `command`, an `image` or both"),
        ("[sleep, 600]", "[]", ":8: .*must not be empty"),
        ("cores: 1", "cores: 0", "greater than or equal to 0.01"),
        ("cores: 1", "constraints: [[hostname, UNIQUE]]", "UNIQUE would do nothing"),
        ("cores: 1", "constraints: [[rack, CLUSTER]]", r"expected \[FIELD, OPERATOR, VALUE\]"),
        ("cores: 1", "constraints: [[rack, EQUALS, r1]]", "with one of IS, LIKE"),
        ("cores: 1", "gpus: 1, image: cuda", "need `containerizer: mesos`"),
        ("cores: 1", "network: bridge", "needs an `image`"),
        ("cores: 1", "ports: {http: {container-port: 80}}", "needs `network: bridge`"),
        ("cores: 1", "ports: {Web_1: }", "a port's name is"),
        ("driver: mesos", "driver: mesos\n    limits: {cpus: 4}", "cpus"),
    ],
)
def test_a_mistake_is_named(load, old, new, message):
    with pytest.raises(ConfigError, match=message):
        load(CONFIG.replace(old, new))


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ('"https://me:hunter2@marathon"', "cannot hold credentials"),
        (f'{SERVERS}, token: "hunter2\\nX-Other: 1"', "one word of ASCII"),
    ],
)
def test_a_misplaced_secret_is_not_repeated(load, written, message):
    with pytest.raises(ConfigError, match=message) as caught:
        load(CONFIG.replace(SERVERS, written))
    assert "hunter2" not in str(caught.value)


def test_the_library_is_imported_only_on_connecting(tmp_path):
    (tmp_path / "c.yaml").write_text(f"state-dir: state\n{CONFIG}")
    script = """
import pathlib, sys
from nodeyard.config.loading import load_config
from nodeyard.runtime.drivers.factory import DriverFactory
from nodeyard.sdk import SystemClock

setup = DriverFactory(SystemClock()).build(load_config(pathlib.Path("c.yaml")), {})
print(sorted({"marathon", "requests"} & sys.modules.keys()))
setup.adapters["cloud"].driver.marathon
print(sorted({"marathon", "requests"} & sys.modules.keys()))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["[]", "['marathon', 'requests']"]
