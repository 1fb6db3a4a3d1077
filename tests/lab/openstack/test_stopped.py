"""A leased server that is not running, on the real control plane."""

import pytest

from nodeyard.testing import Server
from tests.support.openstack import AS_ADMIN, EVERYTHING, provider
from tests.support.processes import eventually

# The action that stops a server, the status that follows, and the action that starts it again.
WAYS = [
    ("os-stop", "SHUTOFF", "os-start"),
    ("pause", "PAUSED", "unpause"),
    ("suspend", "SUSPENDED", "resume"),
    ("rescue", "RESCUE", "unrescue"),
    ("shelve", "SHELVED_OFFLOADED", "unshelve"),
]


def serve(lab, label, options=None):
    section = provider(lab, {"small": label}, options, idle_poll_interval="0.5s")
    return Server({"providers": {"cloud": section}})


def act(project, node, action, status, body=None):
    path = f"/servers/{node.instance_id}"
    project.call("compute", "POST", f"{path}/action", {action: body})

    def has_settled():
        server = project.call("compute", "GET", path)["server"]
        return (server["status"], server["OS-EXT-STS:task_state"]) == (status, None)

    eventually(has_settled)


def await_state(client, node, state):
    eventually(lambda: client.get_node(node.id).instance_state == state)


def test_its_holder_sees_the_state_and_keeps_it(openstack_lab, project):
    with serve(openstack_lab, {"networks": ["private"]}) as server:
        client = server.client
        lease = client.acquire("small")
        (node,) = lease.nodes
        for stop, status, start in WAYS:
            act(project, node, stop, status)
            await_state(client, node, "stopped")
            # The reason has the first status that was seen, and shelving passes through two.
            assert status.removesuffix("_OFFLOADED") in client.get_node(node.id).reason
            assert client.renew(lease.id).state == "active"
            act(project, node, start, "ACTIVE")
            await_state(client, node, "running")
        renewed = client.renew(lease.id)
        assert (renewed.state, renewed.nodes[0].instance_id) == ("active", node.instance_id)


def test_one_in_error_fails_its_lease_but_stays_with_its_holder(openstack_lab, project, admin):
    with serve(openstack_lab, {}) as server:
        client = server.client
        lease = client.acquire("small")
        (node,) = lease.nodes
        act(admin, node, "os-resetState", "ERROR", {"state": "error"})
        eventually(lambda: client.get_lease(lease.id).state == "failed")
        assert [each.id for each in client.renew(lease.id).nodes] == [node.id]
        act(project, node, "reboot", "ACTIVE", {"type": "HARD"})
        await_state(client, node, "running")


@pytest.mark.parametrize(
    ("label", "ways"), [({"networks": ["private"]}, WAYS), (EVERYTHING, [WAYS[0], WAYS[-1]])]
)
def test_a_release_deletes_it_and_leaves_nothing(openstack_lab, project, label, ways):
    def things():
        images = project.call("image", "GET", "/images")["images"]  # shelving makes a snapshot
        return project.things(), {each["id"] for each in images}

    before = things()
    with serve(openstack_lab, label) as server:
        client = server.client
        lease = client.acquire({"small": len(ways)})
        for node, (stop, status, _) in zip(lease.nodes, ways, strict=True):
            act(project, node, stop, status)
            await_state(client, node, "stopped")
        client.release(lease.id)
        eventually(lambda: not list(client.nodes()))
        eventually(lambda: things() == before)


def test_a_shelved_one_has_no_host_and_is_kept_by_an_inventory_too(openstack_lab, admin):
    with serve(openstack_lab, {}, AS_ADMIN) as server:
        client = server.client
        lease = client.acquire("small")
        (node,) = lease.nodes
        act(admin, node, "shelve", "SHELVED_OFFLOADED")
        await_state(client, node, "stopped")
        act(admin, node, "unshelve", "ACTIVE")
        await_state(client, node, "running")
        assert client.renew(lease.id).state == "active"
        client.release(lease.id)
        eventually(lambda: not list(client.nodes()))
