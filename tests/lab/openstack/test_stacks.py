"""Stacks through a real server and command line, on the real control plane."""

import json

from tests.support.openstack import AS_ADMIN, provider
from tests.support.processes import eventually

HOSTS = ["compute1", "compute2", "compute3"]


def write_stack(yard, level="host", more=None, **settings):
    nodes = {"db": {"label": "small", "count": 3}} | (more or {})
    groups = {"apart": {"type": "diversity", "level": level, "members": ["db"]}}
    path = yard.directory / "shop.json"
    path.write_text(json.dumps({"name": "shop", "nodes": nodes, "groups": groups} | settings))
    return path


def servers_of(client, admin):
    """Return what Nova says of each member's server."""
    paths = {
        each.name: f"/servers/{each.node.instance_id}" for each in client.get_stack("shop").members
    }
    return {name: admin.call("compute", "GET", path)["server"] for name, path in paths.items()}


def hosts_of(servers):
    return {name: server["OS-EXT-SRV-ATTR:host"] for name, server in servers.items()}


def test_an_admins_stack_lands_apart_and_a_member_migrates_live(openstack_lab, admin, yard):
    admin.undoing.callback(admin.clear)
    client = yard.configure({"cloud": provider(openstack_lab, options=AS_ADMIN)}).start().client
    # Without the rule, `pack` would put them all on one host.
    stack = write_stack(yard, more={"web": {"label": "small"}}, strategy="pack")
    yard.cli("stack", "apply", stack, "--wait")
    before = servers_of(client, admin)
    hosts = hosts_of(before)
    assert sorted(hosts[f"db-{number}"] for number in range(3)) == HOSTS
    assert {each.name: each.host for each in client.get_stack("shop").members} == hosts

    yard.cli("stack", "migrate", "shop", "web", "--wait")
    after = servers_of(client, admin)
    web, now = after["web"], hosts_of(after)
    assert (web["id"], web["status"]) == (before["web"]["id"], "ACTIVE")
    assert [name for name in hosts if now[name] != hosts[name]] == ["web"]
    assert {each.name: each.host for each in client.get_stack("shop").members} == now
    (move,) = admin.call("compute", "GET", f"/os-migrations?instance_uuid={web['id']}")[
        "migrations"
    ]
    assert (move["migration_type"], move["dest_compute"]) == ("live-migration", now["web"])

    client.delete_stack("shop")
    eventually(lambda: not list(client.nodes()))
    assert (admin.all("servers"), client.status().alarms) == ([], [])


def test_a_members_stack_lands_apart_by_a_server_group(openstack_lab, project, admin, yard):
    theirs = project.make(
        "compute", "server_group", "/os-server-groups", name="apart", policy="anti-affinity"
    )
    client = yard.configure({"cloud": provider(openstack_lab)}).start().client
    refused = yard.cli("stack", "apply", write_stack(yard, level="rack"), status=1)
    assert "group apart, diversity at the level rack" in " ".join(refused.stderr.split())

    yard.cli("stack", "apply", write_stack(yard), "--wait")
    servers = servers_of(client, admin)
    assert sorted(hosts_of(servers).values()) == HOSTS
    (group,) = (each for each in project.groups() if each["id"] != theirs["id"])
    assert group["policy"] == "anti-affinity"
    assert set(group["members"]) == {server["id"] for server in servers.values()}

    client.delete_stack("shop")
    eventually(lambda: not list(client.nodes()) and len(project.groups()) < 2)
    assert (project.all("servers"), project.groups()) == ([], [theirs])
    assert client.status().alarms == []
