"""Leases through a real server, on the real control plane."""

import json
import socket

import pytest
import yaml

from nodeyard.testing import Server
from tests.support.openstack import EVERYTHING, provider, quota
from tests.support.processes import eventually


def serve(section):
    return Server({"providers": {"cloud": section}})


def test_what_we_made_is_reclaimed_and_what_others_made_is_left(openstack_lab, project):
    networks = {
        each["name"]: each["id"] for each in project.call("network", "GET", "/networks")["networks"]
    }
    rival = {"nodeyard-installation": "x", "nodeyard-provider": "cloud", "nodeyard-node": "n-a-1"}
    project.make("network", "floatingip", floating_network_id=networks["public"])
    project.make(
        "network", "port", network_id=networks["private"], description="nodeyard:x:cloud:n-a-1"
    )
    project.make("block_storage", "volume", size=1, metadata=rival)
    project.server("nodeyard-a-1", metadata=rival)
    theirs = project.things()

    with serve(provider(openstack_lab, {"small": EVERYTHING})) as server:
        with server.client.lease("small") as lease:
            (address,) = (each for each in project.all("floatingips") if each["port_id"])
            assert address["id"] not in theirs["floatingips"]
            assert lease.node.connection.address == address["floating_ip_address"]
            booted = project.call("compute", "GET", f"/servers/{lease.node.instance_id}")["server"]
            assert (booted["image"], len(booted["os-extended-volumes:volumes_attached"])) == ("", 1)
        eventually(lambda: not list(server.client.nodes()))
        assert project.things() == theirs


def test_a_lease_leaves_a_full_zone_whole(openstack_lab, project, admin):
    # Of the zones, only az2 has a host with the trait that this flavor needs.
    placement = {"microversion": "1.6"}
    (host,) = admin.call("placement", "GET", "/resource_providers?name=compute3")[
        "resource_providers"
    ]
    path = f"/resource_providers/{host['uuid']}/traits"

    def set_traits(change):
        now = admin.call("placement", "GET", path, **placement)
        admin.call("placement", "PUT", path, now | {"traits": change(now["traits"])}, **placement)

    trait = "HW_GPU_API_VULKAN"
    set_traits(lambda traits: [*traits, trait])
    admin.undoing.callback(set_traits, lambda traits: [each for each in traits if each != trait])

    labels = {"small": {}, "gpu": {"flavor": "nohost"}}
    with serve(provider(openstack_lab, labels, launch_retries=0)) as server:
        lease = server.client.acquire({"small": 2, "gpu": 1})
        zones = {each["id"]: each["OS-EXT-AZ:availability_zone"] for each in project.all("servers")}
        assert [(node.zone, zones[node.instance_id]) for node in lease.nodes] == [
            ("az2", "az2")
        ] * 3
        failures = [each for each in server.client.events() if each.kind == "node.launch-failed"]
        assert [each.message for each in failures] == ["No valid host was found."]


def test_a_lease_waits_for_quota_that_others_hold(openstack_lab, project, admin):
    theirs = project.server("theirs", "f-small")
    section = provider(openstack_lab, launch_retries=0, idle_poll_interval="1s")
    with quota(admin, project, "compute", cores=2), serve(section) as server:
        lease = server.client.create_lease("small")
        words = "other users of the provider (2)"
        eventually(lambda: words in " ".join(server.client.explain(lease.id).details))
        project.call("compute", "DELETE", f"/servers/{theirs['id']}")
        assert server.client.get_lease(lease.id, wait=60).state == "active"


def test_the_console_log_of_a_failed_boot_is_kept(openstack_lab, project, admin):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        label = {"networks": ["private"], "ssh-port": unused.getsockname()[1]}
        section = provider(openstack_lab, {"small": label}, ready_check="driver", launch_retries=0)
        with serve(section) as server:
            client = server.client
            lease = client.create_lease("small")
            (node,) = eventually(lambda: [n for n in client.nodes() if "not ready" in n.reason])
            crash = {"os-resetState": {"state": "error"}}
            admin.call("compute", "POST", f"/servers/{node.instance_id}/action", crash)
            assert client.get_lease(lease.id, wait=60).state == "failed"
            eventually(lambda: not list(client.nodes()))
            log = client.node_console(node.id)
    assert (log.kept, "FAKE CONSOLE OUTPUT" in log.text, project.all("servers")) == (True, True, [])


def test_bad_input_shows_its_cause_and_leaves_other_providers_serving(openstack_lab, project, yard):
    clouds = yaml.safe_load((openstack_lab.directory / "clouds.yaml").read_text())["clouds"]
    good = clouds["lab"]
    with socket.create_server(("127.0.0.1", 0)) as closed:
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}/v3"
    clouds |= {
        "typo": good | {"auth": good["auth"] | {"password": "not-the-password"}},
        "down": good | {"auth": good["auth"] | {"auth_url": nowhere}},
    }
    (yard.directory / "clouds.yaml").write_text(json.dumps({"clouds": clouds}))
    faults = {
        "password": ({"cloud": "typo"}, {}, "Keystone answered 401"),
        "down": ({"cloud": "down"}, {}, "Keystone cannot be reached"),
        "cloud": ({"cloud": "lap"}, {}, "Cloud lap was not found"),
        "region": ({"region": "Mars"}, {}, "Mars"),
        "flavor": ({}, {"flavor": "huge"}, "the cloud has no flavor 'huge'"),
        "image": ({}, {"image": "ubuntu"}, "the cloud has no image 'ubuntu'"),
    }
    providers = {
        name: provider(
            openstack_lab, {"small": label, "only": label}, options | {"clouds-file": "clouds.yaml"}
        )
        for name, (options, label, _) in faults.items()
    }
    secret = {"user-data": "#!/bin/sh\njoin --token=s3cret-token", "key-pair": "missing"}
    providers["key"] = provider(openstack_lab, {"small": secret, "only": secret}, launch_retries=99)
    faults["key"] = ({}, {}, "Invalid key_name provided")
    spare = {"driver": "fake", "priority": 200, "labels": {"small": {}}}
    client = yard.configure(providers | {"spare": spare}).start().client

    assert client.acquire("small").nodes[0].provider == "spare"
    waiting = client.create_lease("only")
    for command in (["provider", "list"], ["explain", waiting.id]):

        def shows_every_cause(command=command):
            lines = yard.cli(*command).stdout.splitlines()
            return all(
                any(line.strip().startswith(name) and cause in line for line in lines)
                for name, (_, _, cause) in faults.items()
            )

        eventually(shows_every_cause)

    yard.kill()
    written = yard.log.encode() + b"".join(
        path.read_bytes() for path in yard.state_dir.glob("nodeyard.db*")
    )
    for text in (good["auth"]["password"], "not-the-password", "s3cret-token"):
        assert text.encode() not in written


@pytest.mark.parametrize("moment", ["volumes", "ports", "servers", "floatingips"])
def test_a_restart_after_a_kill_in_mid_launch_adopts_or_removes_all(
    openstack_lab, project, yard, moment
):
    before = project.things()
    yard.configure({"cloud": provider(openstack_lab, {"small": EVERYTHING})}).start()
    kept, dropped = (yard.client.create_lease("small") for _ in range(2))
    eventually(lambda: {each["id"] for each in project.all(moment)} - before[moment])
    yard.kill()

    client = yard.restart().client
    client.release(dropped.id)
    (node,) = client.get_lease(kept.id, wait=120).nodes
    assert node.state == "in-use"
    eventually(lambda: [each.id for each in client.nodes()] == [node.id])
    assert {
        kind: len(ids - before[kind]) for kind, ids in project.things().items()
    } == dict.fromkeys(before, 1)

    client.release(kept.id)
    eventually(lambda: not list(client.nodes()))
    assert (project.things(), client.status().alarms) == (before, [])
