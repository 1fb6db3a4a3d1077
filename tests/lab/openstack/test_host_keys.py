"""Host keys on the real control plane. An sshd and a made-up console log stand in for a guest."""

import getpass

import pytest

from nodeyard.testing import Server
from tests.support.openstack import console_with, provider
from tests.support.processes import eventually
from tests.support.sshd import Sshd, make_key

ADDRESSES = [f"127.32.0.{number}" for number in range(2, 7)]


@pytest.fixture
def sshd(project, tmp_path):
    project.network("guests", "127.32.0.0/29")
    sshd = Sshd(tmp_path / "sshd", make_key(tmp_path / "key"), ADDRESSES)
    yield sshd
    sshd.stop()


@pytest.fixture
def section(openstack_lab, sshd, tmp_path):
    def make(metadata, label=None, *, has_key=True, ready_check="driver"):
        login = {"networks": ["guests"], "user": getpass.getuser(), "ssh-port": sshd.port}
        labels = {"small": login | {"metadata": metadata} | (label or {})}
        options = {"identity-file": str(tmp_path / "key")} if has_key else {}
        settings = {"ready_check": ready_check, "launch_retries": 0}
        return {"cloud": provider(openstack_lab, labels, options, **settings)}

    return make


def show_on_console(project, node, text):
    body = {"metadata": {"lab-console": text}}
    project.call("compute", "POST", f"/servers/{node.instance_id}/metadata", body)


def test_the_pin_outlasts_the_console_and_a_restart_and_refuses_an_impostor(
    section, sshd, project, yard, tmp_path
):
    pinned = [sshd.host_key.removesuffix(" test")]
    yard.configure(section({"lab-console": console_with(sshd.host_key)})).start()
    (node,) = yard.client.acquire("small").nodes
    assert node.connection.host_keys == pinned

    sshd.stop()
    for file in sshd.directory.glob("host_key*"):
        file.rename(tmp_path / file.name)
    show_on_console(project, node, console_with(make_key(sshd.directory / "host_key")))
    sshd.start()
    yard.kill()
    yard.restart()
    refused = yard.cli("node", "exec", node.id, "--", "true", status=125)
    assert "is not a pinned one" in " ".join(refused.stderr.split())

    sshd.stop()
    for file in tmp_path.glob("host_key*"):
        file.rename(sshd.directory / file.name)
    sshd.start()
    assert yard.cli("node", "exec", node.id, "--", "echo", "in").stdout == "in\n"
    assert yard.client.get_node(node.id).connection.host_keys == pinned


def test_an_operator_with_no_key_gets_a_node_once_cloud_init_has_ended(section, sshd, project):
    with Server({"providers": section({}, has_key=False)}) as server:
        client = server.client
        lease = client.create_lease("small")
        (node,) = eventually(lambda: [n for n in client.nodes() if "not yet printed" in n.reason])
        show_on_console(project, node, console_with(sshd.host_key))
        (node,) = client.get_lease(lease.id, wait=60).nodes
        assert node.connection.host_keys == [sshd.host_key.removesuffix(" test")]


def test_a_cloud_without_console_logs_gives_nodes_only_to_a_label_that_opts_out(section):
    with Server({"providers": section({"lab-fault": "console"})}) as server:
        lease = server.client.get_lease(server.client.create_lease("small").id, wait=60)
        assert lease.state == "failed"
        assert "Nova answered 501" in lease.reason
        assert "`host-key-checking: false`" in lease.reason

    opted_out = section({"lab-fault": "console"}, {"host-key-checking": False})
    with Server({"providers": opted_out}) as server:
        assert server.client.acquire("small").nodes[0].connection.host_keys == []


def test_without_a_ready_check_the_first_command_pins_the_keys(section, sshd, project, yard):
    yard.configure(section({}, ready_check="none")).start()
    (node,) = yard.client.acquire("small").nodes
    refused = yard.cli("node", "exec", node.id, "--", "true", status=125)
    assert "has not yet printed its host keys" in " ".join(refused.stderr.split())

    show_on_console(project, node, console_with(sshd.host_key))
    assert yard.cli("node", "exec", node.id, "--", "echo", "in").stdout == "in\n"
    path = f"/servers/{node.instance_id}/metadata"
    assert project.call("compute", "GET", path)["metadata"]["nodeyard-host-keys"] == "1"
