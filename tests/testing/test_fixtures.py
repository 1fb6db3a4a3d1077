"""The fixtures, as an application's tests use them."""

import subprocess
import sys

import pytest

from nodeyard.client import LeaseLost
from nodeyard.testing import Server
from nodeyard_fake import FakeDriver
from tests.support.docs import blocks_of
from tests.support.processes import eventually, nodeyard
from tests.support.simulation import driver_with

pytestmark = pytest.mark.slow


def test_a_test_gets_a_server_on_the_fake_driver_and_can_break_its_cloud(
    nodeyard_server, nodeyard_client
):
    def work():
        with nodeyard_client.lease("large", ttl="9s") as lease:
            assert lease.id in nodeyard("lease", "list", env=nodeyard_server.env).stdout
            nodeyard_server.driver("sandbox").cloud.vanish(lease.node.instance_id)
            eventually(lambda: lease.lost)

    with pytest.raises(LeaseLost):
        work()


class TestWithItsOwnConfig:
    @pytest.fixture
    def nodeyard_config(self):
        return {"providers": {"here": {"driver": "local", "labels": {"tiny": {"memory": "64MiB"}}}}}

    def test_the_config_is_used(self, nodeyard_client):
        with nodeyard_client.lease("tiny") as lease:
            assert lease.run(["echo", "hello"]).stdout == b"hello\n"


def test_all_that_a_test_leaves_is_deleted_and_a_files_own_state_is_not_used(yard):
    yard.fake(pools={"small": {"min-ready": 2}}, options={"delete-time": "0.2s"})
    with Server(yard.config) as server:
        held = server.client.acquire("large").nodes[0]
        server.client.hold_node(held.id, reason="forgotten")
        server.client.create_lease({"small": 5})
    assert yard.instances() == []
    assert not yard.state_dir.exists()


@pytest.mark.parametrize(
    "keys", [{"store": "etcd://127.0.0.1:1/real"}, {"tls": {"cert": "a.pem", "key": "a.key"}}]
)
def test_a_real_servers_store_and_certificate_are_not_used(keys):
    with Server(keys | {"providers": {"p": {"driver": "fake", "labels": {"small": {}}}}}) as server:
        assert server.client.acquire("small").state == "active"


def test_nodes_that_cannot_be_deleted_are_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    section = {"driver": "mine", "delete-timeout": "0.2s", "labels": {"small": {}}}
    driver = driver_with("deleter", FakeDriver, delete=lambda self, instance: None)
    with (
        pytest.raises(RuntimeError, match=r"1 node of installation .* could not be deleted"),
        Server({"providers": {"p": section}}, drivers={"mine": driver}) as server,
    ):
        server.client.acquire("small")


@pytest.mark.parametrize("delete_time", ["0s", "0.3s"])
def test_nothing_is_left_after_a_lease_that_lost_its_node(delete_time):
    label = {"ports": 1, "address": True}
    section = {"driver": "fake", "options": {"delete-time": delete_time}, "labels": {"a": label}}
    pace = {"poll-interval": "0.2s", "idle-poll-interval": "0.2s"}
    with Server({"providers": {"p": section | pace}}) as server:
        lease, cloud = server.client.acquire("a"), server.driver("p").cloud
        cloud.vanish(lease.nodes[0].instance_id)
        while server.client.get_lease(lease.id).state == "active":
            pass
    assert cloud.things() == []


def test_what_a_lost_node_leaves_and_cannot_be_deleted_is_an_error(tmp_path, monkeypatch):
    def lose_a_node(server):
        lease = server.client.acquire("a")
        server.driver("p").cloud.vanish(lease.nodes[0].instance_id)
        eventually(lambda: server.client.get_lease(lease.id).state == "failed")

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    section = {"driver": "mine", "labels": {"a": {"ports": 1}}}
    section |= {"delete-timeout": "0.3s", "idle-poll-interval": "0.1s"}
    driver = driver_with("deleter", FakeDriver, delete_resource=lambda self, resource: None)
    with (
        pytest.raises(RuntimeError, match=r"port port-1 of installation .* could not be deleted"),
        Server({"providers": {"p": section}}, drivers={"mine": driver}) as server,
    ):
        lose_a_node(server)


def test_an_unrelated_pytest_run_imports_nothing_but_the_plugin(tmp_path):
    (tmp_path / "test_other.py").write_text("""
import sys

def test_other():
    heavy = ("nodeyard", "pydantic", "fastapi", "httpx")
    loaded = [name for name in sys.modules if name.startswith(heavy)]
    assert loaded == ["nodeyard", "nodeyard.pytest_plugin"]
""")
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert "1 passed" in done.stdout, done.stdout


def test_the_example_in_the_docs_passes(nodeyard_server, nodeyard_client):
    example = {}
    exec(blocks_of("docs/writing-drivers/testing.md", "python")[1], example)
    example["test_a_lost_node_fails_its_lease"](nodeyard_server, nodeyard_client)
