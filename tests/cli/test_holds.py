"""Every tool that holds a node tells the real end, and says when it is not what was asked."""

from contextlib import closing

import pytest

from tests.cli.test_pytest_plugin import OUTCOMES, run_pytest
from tests.support.gitlab import BUILD_FAILURE, Try
from tests.support.processes import Yard, eventually, nodeyard
from tests.support.teams import as_a_user

CUT = "1d was asked for, but the tenant's holds are limited to 2h"


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    labels = {name: {"memory": "256MiB"} for name in ("small", "large")}
    providers = {"here": {"driver": "local", "admins-only": False, "labels": labels}}
    with closing(Yard(tmp_path_factory.mktemp("team"))) as yard:
        yard.configure(providers, tenants={"dev": {"longest-lease": "2h"}}).start()
        yield yard, as_a_user(yard) | {"TZ": "UTC"}


@pytest.fixture(autouse=True)
def _room_for_the_next(team):
    yield
    client = team[0].client
    for node in client.nodes():
        client.delete_node(node.id)
    eventually(lambda: not list(client.nodes()))


def real_end(yard):
    (node,) = yard.client.nodes(states=["held"])
    return f"until {node.hold.expires_at:%Y-%m-%d %H:%M:%S} UTC"


def test_node_hold(team):
    yard, _ = team
    node_id = yard.client.acquire("small").nodes[0].id

    def hold(ttl):
        return yard.cli("node", "hold", node_id, "--reason=a look", "--ttl", ttl, env={"TZ": "UTC"})

    first = hold("8h")
    assert first.stdout == f"Node {node_id} is held for 8h, {real_end(yard)}.\n"
    assert first.stderr == ""
    before = real_end(yard)
    shown = yard.cli("node", "show", node_id, env={"TZ": "UTC"}).stdout
    assert before.replace("until", "at") in shown
    again = hold("5m")
    assert again.stdout.endswith(f", {before}.\n")
    assert "It was held" not in again.stdout
    assert "5m was asked for, but the node already has a longer hold" in again.stderr
    assert yard.client.get_node(node_id).hold.ttl_seconds > 7 * 3600
    assert hold("9h").stdout.endswith(f"{real_end(yard)}. It was held {before}.\n")


def test_run(team):
    yard, env = team
    options = ("--hold-on-failure", "--hold-for=1d")
    said = nodeyard("run", *options, "small", "--", "false", env=env, status=1).stderr
    assert f"is held for 2h, for tokens of tenant dev, {real_end(yard)}" in said
    assert CUT in said


def test_the_gitlab_executor(team, tmp_path):
    yard, env = team
    job = Try(tmp_path, env)
    job.call("prepare")
    log = job.run("false", "--hold-on-failure", "--hold-for=1d", status=BUILD_FAILURE)
    job.call("cleanup")
    assert real_end(yard) in log
    assert CUT in log


def test_the_pytest_plugin(team):
    yard, env = team
    report = run_pytest(yard, OUTCOMES, "-k", "test_fails", "--nodeyard-hold-for=1d", env=env)
    assert f"is held for 2h, {real_end(yard)}; {CUT}" in report


def test_a_dry_run_gives_the_end_and_changes_nothing(team):
    yard, _ = team
    (node,) = yard.client.acquire("small").nodes
    body = {"reason": "a look", "ttl": "3h", "dry_run": True}
    answer = yard.http.post(f"/v1/nodes/{node.id}/hold", json=body).json()
    assert (answer["hold"]["ttl_seconds"], answer["hold"]["warning"]) == (3 * 3600, None)
    assert yard.client.get_node(node.id) == node
