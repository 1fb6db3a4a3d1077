"""The inventory and server groups, call by call, on the real control plane."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest
import requests

from nodeyard.sdk import (
    DriverError,
    HostGroup,
    NoCapacity,
    Owner,
    QuotaExceeded,
    Refusal,
    Rejected,
    State,
)
from nodeyard.testing.conformance.instances import ready
from tests.support.openstack import AS_ADMIN, quota
from tests.support.processes import eventually

MIB, GIB = 1 << 20, 1 << 30


def hosts_of(harness, listing=None):
    listing = listing or harness.launcher.observe(harness.installation)
    return {host.name: host for host in harness.adapter.inventory.hosts(listing)}


def usage_of(harness, listing=None):
    return {name: host.usage for name, host in hosts_of(harness, listing).items() if host.usage}


@contextmanager
def service_set(admin, host, **changes):
    (service,) = admin.call("compute", "GET", f"/os-services?host={host}")["services"]
    path = f"/os-services/{service['id']}"
    admin.call("compute", "PUT", path, changes)
    try:
        yield
    finally:
        admin.call("compute", "PUT", path, {key: service[key] for key in changes})


def test_hosts_have_their_topology_and_only_others_use(harness_for, project, admin, wire):
    shelf = admin.make("compute", "aggregate", "/os-aggregates", name="shelf")
    action = ("compute", "POST", f"/os-aggregates/{shelf['id']}/action")
    admin.call(*action, {"set_metadata": {"metadata": {"rack": "r7", "disks": "ssd"}}})
    admin.call(*action, {"add_host": {"host": "compute2"}})
    admin.undoing.callback(admin.call, *action, {"remove_host": {"host": "compute2"}})
    admin.server("theirs", "f-small", availability_zone="az1:compute2")
    harness = harness_for(options=AS_ADMIN | {"zones": ["az1"]})
    before = harness.launcher.observe(harness.installation)
    ours = harness.together(
        partial(ready, harness), [replace(harness.spec(), host="compute2") for _ in range(2)]
    )
    assert [each.host for each in ours] == ["compute2"] * 2
    theirs = {"compute2": {"cores": 2, "memory": 2 * GIB, "storage": GIB}}
    eventually(lambda: usage_of(harness))
    assert usage_of(harness) == usage_of(harness, before) == theirs

    hosts = hosts_of(harness)
    assert {name: (host.zone, host.rack, host.labels) for name, host in hosts.items()} == {
        "compute1": ("az1", None, {"small"}),
        "compute2": ("az1", "r7", {"small"}),
        "compute3": ("az2", None, set()),
    }
    host = hosts["compute2"]
    assert host.capacity == {"cores": 1000, "memory": 799_488 * MIB, "storage": 600_000 * GIB}
    assert host.overcommit == {"cores": 16, "memory": 1.5, "storage": 1}
    assert host.attributes.items() >= {"disks": "ssd", "COMPUTE_NODE": "true"}.items()
    assert harness.adapter.inventory.demands() == {
        "small": {"cores": 1, "memory": 512 * MIB, "storage": GIB}
    }

    now = harness.clock.monotonic()
    harness.clock.monotonic = lambda: now  # so that no cache ages
    hosts_of(harness)
    wire.clear()
    hosts_of(harness, before)
    del harness.clock.monotonic
    assert wire.lines() == ["GET /v2.1/os-services", "GET /allocation_candidates"]


def test_a_host_that_is_down_keeps_its_servers_and_takes_no_more(harness_for, admin):
    harness = harness_for(options=AS_ADMIN)
    instance = ready(harness, replace(harness.spec(), host="compute3"))
    with service_set(admin, "compute3", forced_down=True):
        assert [name for name, host in hosts_of(harness).items() if not host.alive] == ["compute3"]
        assert harness.listed(instance.id).state is State.UNKNOWN
        with pytest.raises(Refusal, match="host compute3 is down"):
            harness.deleter.delete(instance)
        refused = harness.launch(replace(harness.spec(), host="compute3"))
        assert type(eventually(lambda: harness.listed(refused).error)) is NoCapacity
    with service_set(admin, "compute3", status="disabled"):
        host = hosts_of(harness)["compute3"]
        assert (host.alive, host.cordoned) == (True, True)
        assert harness.listed(instance.id).state is State.RUNNING
    with pytest.raises(NoCapacity, match="nowhere could not be found"):
        harness.launch(replace(harness.spec(), host="nowhere"))


def test_a_member_is_told_that_the_inventory_is_for_admins(harness_for):
    with pytest.raises(Rejected, match=r"`inventory` needs an admin's account.*os-services"):
        hosts_of(harness_for(options={"inventory": True}))


def test_a_group_is_made_once_and_others_are_left(harness_for, project, admin, wire):
    # They fill a page, and one has our group's own name.
    for name in ("apart", "a", "b", "nodeyard:x:p:g-1/apart"):
        project.make("compute", "server_group", "/os-server-groups", name=name, policy="affinity")
    harness = harness_for(options={"listing-lag": "1m"})
    owner = Owner(installation=harness.installation, provider="p", node="g-1")
    group = HostGroup(name="apart", tags=owner.tags(), type="diversity")
    specs = [replace(harness.spec(), group=group) for _ in range(3)]

    def cut(request):
        if request.method == "POST" and "server-groups" in request.url:
            raise requests.ConnectionError("reset")

    def prepare(spec):
        try:
            return harness.launcher.prepare(spec)
        except DriverError:
            return "lost"

    wire.after = cut
    assert sorted(map(str, harness.together(prepare, specs))) == ["True", "True", "lost"]
    (made,) = project.groups()[4:]
    assert made["policy"] == "anti-affinity"
    (resource,) = harness.resources()
    assert (resource.id, Owner.of(resource.tags)) == (made["id"], owner)

    wire.after = lambda request: None
    with quota(admin, project, "compute", server_groups=5, server_group_members=0):
        with pytest.raises(QuotaExceeded, match="too many servers in group"):
            harness.launch(specs[0])
        with pytest.raises(QuotaExceeded, match="too many server groups"):
            harness.launch(replace(specs[1], group=replace(group, name="another")))
    harness.deleter.remove(owner, [], [resource])
    assert [each["policy"] for each in project.groups()] == ["affinity"] * 4
