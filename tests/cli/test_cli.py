"""The command line, against a real server on the fake driver."""

import json
import os
import shutil
import signal
from dataclasses import replace
from types import SimpleNamespace

import pytest

from nodeyard.cli import leases, options, startup_lock
from nodeyard.client import Unreachable
from nodeyard_fake import FakeCloud
from tests.support.processes import eventually, nodeyard

PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 a key"


def test_a_lease_from_create_to_release(yard):
    yard.fake().start()
    (yard.directory / "key.pub").write_text(f"{PUBLIC_KEY}\r\n", "utf-16")
    lease = yard.json(
        *("lease", "create", "small:2", "large", "--ttl", "1h", "--metadata", "job=a=b"),
        *("--ssh-key", yard.directory / "key.pub"),
    )
    assert (lease["state"], lease["metadata"]) == ("active", {"job": "a=b"})
    assert sorted(node["label"] for node in lease["nodes"]) == ["large", "small", "small"]
    assert all(
        json.loads(file.read_text())["ssh_keys"] == [PUBLIC_KEY] for file in yard.instances()
    )

    heading, row = yard.cli("lease", "list").stdout.splitlines()
    assert heading.split() == [
        "LEASE",
        "STATE",
        "BY",
        "NODES",
        "PRIORITY",
        "AGE",
        "EXPIRES",
        "REASON",
    ]
    assert row.split()[:5] == [lease["id"], "active", "admin", "small:2,large:1", "100"]
    assert lease["nodes"][0]["id"] in yard.cli("lease", "show", lease["id"]).stdout
    assert yard.json("node", "list") == {"items": lease["nodes"], "next": None}
    assert yard.json("lease", "renew", lease["id"], "--ttl", "2h")["ttl_seconds"] == 7200
    assert "3 in-use" in yard.cli("status").stdout

    assert yard.cli("lease", "release", lease["id"]).stdout == f"Lease {lease['id']} is released.\n"
    assert "is released" in yard.cli("lease", "renew", lease["id"], status=1).stderr
    assert yard.json("lease", "list")["items"] == []
    assert len(yard.json("lease", "list", "--all")["items"]) == 1
    eventually(lambda: not list(yard.client.nodes()))
    assert [each["kind"] for each in yard.json("events", "-n", "2")["items"]] == ["node.gone"] * 2


def test_a_wait_is_explained_on_stderr_and_ctrl_c_cancels_it(yard):
    holder = yard.fake(limits={"cores": 4}).start().client.acquire("large")
    waiting = yard.spawn("lease", "create", "small", "--json")
    progress = [waiting.stderr.readline().decode() for _ in range(3)]
    why = (
        "sandbox is short of cores: the lease needs 1, and 0 of 4 (the configured limit) is free. "
        f"Held by: lease {holder.id} (4)."
    )
    assert why in progress[2]
    (lease,) = yard.client.leases(states=["pending"])
    assert why in yard.cli("explain", lease.id).stdout

    waiting.send_signal(signal.SIGINT)
    assert waiting.communicate()[0] == b""
    assert waiting.returncode == 130
    assert yard.client.get_lease(lease.id).reason == "cancelled"

    timed_out = yard.cli("lease", "create", "small", "--queue-timeout", "0.1s", status=1)
    assert (
        "queue time-out of 0.1s, waiting for capacity (short of cores on sandbox)"
        in timed_out.stderr
    )


def test_an_operator_holds_deletes_and_forgets_and_their_text_stays_text(yard):
    client = yard.fake(options={"delete-time": "1h"}).start().client
    lease = client.acquire("small")
    node = lease.nodes[0].id
    reason = "[red]\x1b[2J\nforged line"

    assert yard.json("node", "hold", node, "--reason", reason, "--ttl", "2h")["reason"] == reason
    client.release(lease.id)
    for shown in (yard.cli("node", "list").stdout, yard.cli("node", "show", node).stdout, yard.log):
        assert "[red]\\x1b[2J\\nforged line" in shown
    assert "release or delete it" in yard.cli("node", "forget", node, status=1).stderr

    assert yard.json("node", "delete", node)["state"] == "deleting"
    yard.cli("node", "forget", node)
    assert "there is no node" in yard.cli("node", "show", node, status=1).stderr


def test_a_provider_is_paused_and_resumed(yard):
    yard.fake().start()
    assert yard.json("provider", "pause", "sandbox", "--reason", "upgrade")["state"] == "paused"
    lease = yard.json("lease", "create", "small", "--no-wait")
    row = yard.cli("provider", "list").stdout.splitlines()[1]
    assert row.split() == ["sandbox", "paused", "fake", "100", "0", "small,large", "upgrade"]
    assert "did you mean 'sandbox'" in yard.cli("provider", "resume", "sandbx", status=1).stderr
    yard.cli("provider", "resume", "sandbox")
    assert yard.client.get_lease(lease["id"], wait=30).state == "active"


def test_purge_removes_what_a_lost_installation_left_only_when_confirmed(yard):
    client = yard.fake().start().client
    lost = client.status().installation
    client.acquire({"small": 2})
    yard.kill()
    shutil.rmtree(yard.state_dir)
    ours = yard.start().client.acquire("small").nodes[0].instance_id
    (yard.directory / "cloud/instances/theirs.json").write_text("{}")
    purge = ("provider", "purge", "sandbox")

    found = yard.json(*purge, "--dry-run")["items"]
    assert [(item["installation"], item["kind"]) for item in found] == [(lost, "instance")] * 2
    assert f"the ids here are {lost}" in yard.cli(*purge, "--yes", status=2).stderr
    for answer in (b"", b"n\n"):
        asked = yard.cli(*purge, "--installation", lost, input=answer, status=1).stderr
        assert "its work is destroyed" in asked
    own = yard.client.status().installation
    assert "Nothing to purge" in yard.cli(*purge, "--installation", own, "--yes").stdout
    assert len(yard.instances()) == 4

    assert "Deleted 2 resources." in yard.cli(*purge, "--installation", lost, input=b"y\n").stdout
    assert [file.stem for file in yard.instances()] == [ours, "theirs"]


def test_a_purge_of_the_servers_own_id_says_that_only_strays_go(yard):
    client = yard.fake().start().client
    own = client.status().installation
    client.acquire("small")
    (file,) = yard.instances()
    node_id = next(client.nodes()).id
    stray = file.read_text().replace(node_id, node_id + "000").replace(file.stem, "stray")
    file.with_stem("stray").write_text(stray)
    asked = yard.cli("provider", "purge", "sandbox", "--installation", own, status=1).stderr
    assert "only its strays are deleted" in asked
    assert "destroyed" not in asked


def test_a_lease_that_lost_nodes_is_described_truly_until_its_release(yard, capsys):
    client = yard.fake().start().client
    lease = client.acquire({"small": 2})
    client.delete_node(lease.nodes[0].id)
    assert "1 failed and not yet released" in yard.cli("status").stdout
    assert "keeps its other nodes" in yard.cli("lease", "renew", lease.id).stderr
    # A real server renews an empty lease only until its listings confirm the loss.
    emptied = replace(client.get_lease(lease.id), nodes=[])
    stand_in = SimpleNamespace(renew=lambda *_, **__: emptied)
    leases.renew.__wrapped__(stand_in, lease.id)
    assert "has no nodes left" in capsys.readouterr().err
    said = yard.cli("lease", "release", lease.id).stdout
    assert said.startswith(f"Lease {lease.id} is released. It had failed earlier: node ")
    assert "not yet released" not in yard.cli("status").stdout


def test_a_server_whose_output_is_closed_stops_cleanly(yard):
    yard.fake().start(preexec_fn=lambda: os.close(1))
    yard.server.terminate()
    assert yard.server.wait() == 0
    assert "Traceback" not in yard.log


def test_refusals_exit_1_bad_input_2_and_a_failure_of_run_125(yard):
    yard.fake()
    assert "start one with `nodeyard serve" in yard.cli("status", status=1).stderr
    yard.start()
    for arguments, status, message in [
        ("lease create smal", 1, "did you mean 'small'?"),
        ("lease create small:x", 2, "is not LABEL or LABEL:COUNT"),
        ("lease create small:10001", 2, "limit of 10,000"),
        ("lease create small --ttl 5", 2, "5 needs a unit"),
        ("lease list --state activ", 2, "did you mean 'active'?"),
        ("status --url ftp://x", 2, "http://HOST:PORT"),
        ("run smal -- true", 125, "did you mean 'small'?"),
        ("run small -- true", 125, "the nodes of provider sandbox cannot run commands"),
        (
            "run small make -j2",
            2,
            "If the option belongs to the command, put Nodeyard's options first, then --",
        ),
        ("node show l-abc-1", 1, "there is no node 'l-abc-1'; that is the id of a lease"),
        ("lease release n-abc-1", 1, "there is no lease 'n-abc-1'; that is the id of a node"),
        ("node exec nothing -- true", 125, "there is no node 'nothing'"),
    ]:
        done = yard.cli(*arguments.split(), status=status)
        assert (message in done.stderr, done.stdout) == (True, ""), done.stderr
    eventually(lambda: not yard.instances())


@pytest.mark.parametrize(
    "command",
    [
        "config check {}",
        "config check -c {}",
        "-c {} config check",
        "serve -c {}",
        "run -c {} small -- true",
    ],
)
def test_a_bad_config_gets_file_line_and_cause(yard, command):
    yard.config.write_text("state-dir: state\nproviders:\n  sandbox:\n    driver: fkae\n")
    done = nodeyard(*command.format(yard.config).split(), status=2)
    assert done.stderr == (
        f"nodeyard: {yard.config}:4: providers.sandbox.driver: "
        "unknown driver 'fkae'; did you mean 'fake'?\n"
    )


def test_a_server_that_is_starting_is_waited_for(yard, monkeypatch):
    monkeypatch.setattr(options, "_CLAIM_SECONDS", 0)
    target = options.Target(yard.fake().config)
    with pytest.raises(Unreachable, match="no server is running"):
        target.connect()
    yard.spawn("serve")
    eventually(lambda: startup_lock.is_claimed(yard.config))
    with target.connect() as client:
        assert client.whoami().name == "admin"


def test_config_check_touches_nothing(yard):
    yard.fake(pools={"small": {"min-ready": 2}}, limits={"memory": "1 GiB"})
    checked = json.loads(nodeyard("config", "check", yard.config, "--json").stdout)
    assert checked["config"]["providers"]["sandbox"]["limits"] == {"memory": 2**30}
    assert list(yard.directory.iterdir()) == [yard.config]


def test_a_console_log_is_read_live_and_outlives_a_failed_boot(yard):
    client = yard.fake(options={"boot-time": "1h"}, **{"launch-retries": 0}).start().client
    lease = client.create_lease("small")
    (node,) = eventually(lambda: [node for node in client.nodes() if node.instance_id])
    assert client.node_console(node.id).kept is False

    cloud = FakeCloud(directory=yard.directory / "cloud")
    cloud.change(cloud.things()[0].id, running_at=0, fault="\x1b[2Jno\tinit")
    eventually(lambda: not list(client.nodes()))
    assert f"`nodeyard node console {node.id}`" in yard.cli("explain", lease.id).stdout
    assert yard.cli("node", "console", node.id).stdout.endswith("is booting\n\\x1b[2Jno\tinit\n")
    assert (yard.state_dir / f"consoles/{node.id}.log").stat().st_mode & 0o777 == 0o600


def test_a_credential_needs_a_holder_and_a_driver_that_makes_one(yard):
    client = yard.fake({"large": {"min-ready": 1}}).start().client
    (leased,) = client.acquire("small").nodes
    (warm,) = eventually(lambda: list(client.nodes(states=["ready"])))
    assert "have no credential" in yard.cli("node", "credential", leased.id, status=1).stderr
    codes = [
        yard.http.post(f"/v1/nodes/{node.id}/credential").json()["code"] for node in (leased, warm)
    ]
    assert codes == ["unsupported", "wrong-state"]
