"""docs/operating/getting-started.md, from top to bottom. Fake providers stand in for real ones."""

import json
import os
import re
import subprocess

import pytest
from ruamel.yaml import YAML

from nodeyard.client import Client
from tests.support.docs import blocks_of
from tests.support.images import QCOW2
from tests.support.processes import PATIENCE, eventually, reserve_port
from tests.support.sshd import Sshd, make_key
from tests.support.teams import with_nodeyard_on_path

PAGE = "docs/operating/getting-started.md"
SERVE = "nodeyard serve -c nodeyard.yaml &\n"


class Reader:
    """Types the page's commands, with this test's addresses and the ids that it has seen."""

    def __init__(self, yard, port):
        self.yard = yard
        self.words = {"nodeyard.example.com": "localhost", ":8642": f":{port}"}

    def type(self, script, status=0):
        for word, ours in self.words.items():
            script = re.sub(rf"{re.escape(word)}\b", ours, script)
        done = subprocess.run(
            ["bash", "-ec", script],
            cwd=self.yard.directory,
            env=os.environ | with_nodeyard_on_path(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert done.returncode == status, done.stdout
        for word, kind in (("LEASE", "l"), ("NODE", "n")):
            if ids := re.findall(rf"\b{kind}-[a-z0-9]+-\d+", done.stdout):
                self.words[word] = ids[-1]
        return done.stdout


@pytest.fixture
def sshd(yard):
    machine = Sshd(yard.directory / "machine", make_key(yard.directory / "id_ed25519"))
    yield machine
    machine.stop()


@pytest.fixture
def port():
    with reserve_port() as holder:
        yield holder.getsockname()[1]


def with_stand_ins(text, sshd, port):
    config = YAML(typ="safe").load(text) | {"listen": f"127.0.0.1:{port}"}
    providers = config["providers"]
    for name, kept in (("cloud", "image"), ("pods", "cores")):
        labels = {label: {kept: each[kept]} for label, each in providers[name]["labels"].items()}
        providers[name] = {"driver": "fake", "options": {"directory": name}, "labels": labels}
    machines = providers["lab"]["options"]["machines"]
    for name, address in zip(machines, ("127.0.0.1", "localhost"), strict=True):
        machines[name] = sshd.machine(address=address, directory=str(sshd.directory / name))
    return json.dumps(config)


def test_the_week_goes_as_the_page_says(yard, sshd, port):
    set_up, tokens, image, lease, job, debug, host, pause, export, restore = blocks_of(PAGE, "sh")
    (config,) = blocks_of(PAGE, "yaml")
    reader = Reader(yard, port)

    yard.config.write_text(config)
    assert set_up.endswith(SERVE)
    checked = reader.type(set_up.removesuffix(SERVE))
    assert "The config is valid: 3 providers" in checked
    assert "warning" not in checked
    yard.config.write_text(with_stand_ins(config, sshd, port))
    yard.start()
    reader.type(tokens)

    (yard.directory / "ubuntu.qcow2").write_bytes(QCOW2)
    assert "Version 1 of ubuntu is ready" in reader.type(image)

    exports = "".join(re.findall(r"export .*\n", lease))
    before, ssh, after = lease.partition("nodeyard node ssh")
    assert re.search(r"^lab .* metal ", reader.type(before), re.MULTILINE)
    used = reader.type(exports + ssh + after)
    assert os.uname().nodename in used
    assert f"Lease {reader.words['LEASE']} is released" in used

    (checkout := yard.directory / "checkout").mkdir()
    (checkout / "Makefile").write_text("test:\n\tmkdir reports; touch reports/unit.xml; false\n")
    as_ci = exports.replace("dev-1", "ci") + "cd checkout\n"
    assert "is held for 1h, for tokens of tenant ci" in reader.type(as_ci + job, status=2)
    assert (checkout / "reports/unit.xml").exists()
    assert "in tenant developers" in reader.type(exports + "nodeyard node show NODE", status=1)
    examined = reader.type(debug)
    assert "unit.xml" in examined
    assert "is held for 4h" in examined

    assert "disabled: a new disk" in reader.type(host)
    assert reader.type(pause) == "Provider cloud is paused.\nProvider cloud is ok.\n"
    assert "/#sign-in=" in reader.type(export)

    yard.cli("lease", "create", "pod")
    yard.server.terminate()
    yard.server.wait()
    assert restore.endswith(SERVE)
    reader.type(restore.removesuffix(SERVE))
    yard.start()
    yard.cli("token", "enable", "dashboard")
    secret = (yard.directory / "dashboard.token").read_text()
    with Client.from_config(yard.config, secret) as viewer:
        eventually(
            lambda: {each.name: each.state for each in viewer.providers()}["pods"] == "suspended"
        )
