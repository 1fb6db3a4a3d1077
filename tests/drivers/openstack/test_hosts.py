"""The OpenStack inventory and server groups on a stand-in, for what the lab cannot show."""

from dataclasses import replace

import pytest

from nodeyard.sdk import Context, HostGroup, LaunchSpec, Owner, Refusal, State, add
from nodeyard.testing import VirtualClock
from nodeyard_openstack.driver import OpenStackDriver
from nodeyard_openstack.host_requirements import HostRequirements
from nodeyard_openstack.options import OpenStackLabel, OpenStackOptions

GIB = 1 << 30
FLAVOR = {"id": "f", "name": "f", "vcpus": 2, "ram": 1024, "disk": 10, "swap": ""}
TAGS = Owner(installation="i", provider="p", node="n").tags()
GROUP = HostGroup(name="apart", tags=TAGS, type="diversity")
TWO = {"VCPU": 2}


class StandIn:
    """Two hosts, `a` and `b`. A host's id is its name."""

    def __init__(self, directory):
        self.services = {name: {"host": name, "state": "up", "status": "enabled"} for name in "ab"}
        self.held = {"a": {}, "b": {}}
        self.servers, self.migrations, self.groups, self.requests = [], [], [], []
        self.full, self.cores = set(), 8
        self.clock = VirtualClock()
        context = Context(
            provider="p", state_dir=directory, clock=self.clock, spawn=lambda task: task()
        )
        labels = {"small": OpenStackLabel(image="i", flavor="f", networks=[])}
        options = OpenStackOptions(cloud="c", inventory=True)
        self.driver = driver = OpenStackDriver(options, labels, context)
        self.launcher, self.inventory = driver.launcher(driver), driver.inventory(driver)
        self.spec = LaunchSpec(name="n", tags=TAGS, label="small", options=labels["small"])
        driver.api.call = self.call

    def boot(self, host, **fields):
        self.held[host]["s"] = TWO
        usual = {"id": "s", "status": "ACTIVE", "metadata": TAGS, "OS-EXT-SRV-ATTR:host": host}
        self.servers.append(usual | fields)

    def listing(self):
        return self.launcher.observe("i")

    def usage(self, listing=None):
        hosts = self.inventory.hosts(listing or self.listing())
        return {host.name: host.usage.get("cores", 0) for host in hosts}

    def call(self, service, method, path, body=None, query=None, version=None):
        self.requests.append(f"{method} {path}")
        if method != "GET":
            return self.change(path, body)
        if path.startswith("/resource_providers/"):
            return self._provider(path.split("/")[2])
        offset = int((query or {}).get("offset", 0))
        return {
            "servers": self.servers,
            "server": self.servers and self.servers[0],
            "flavors": [FLAVOR],
            "images": [{"id": "i", "status": "active"}],
            "services": list(self.services.values()),
            "aggregates": [],
            "hypervisors": [{"id": name, "service": {"host": name}} for name in self.services],
            "migrations": self.migrations,
            "server_groups": self.groups[offset : offset + 2],
            "provider_summaries": {name: self._summary(name) for name in {"a", "b"} - self.full},
        }

    def change(self, path, body):
        return {"server": {"id": "s"}, "server_group": {"id": "made"}}

    def _summary(self, name):
        used = add(*self.held[name].values()).get("VCPU", 0)
        return {"traits": [], "resources": {"VCPU": {"capacity": self.cores, "used": used}}}

    def _provider(self, name):
        part = {"total": self.cores, "reserved": 0, "max_unit": 8, "allocation_ratio": 1}
        return {
            "traits": [],
            "usages": add(*self.held[name].values()),
            "inventories": {"VCPU": part},
            "allocations": {key: {"resources": held} for key, held in self.held[name].items()},
        }


@pytest.fixture
def cloud(tmp_path):
    return StandIn(tmp_path)


@pytest.mark.parametrize(
    ("changes", "from_volume", "amounts"),
    [
        ({}, False, {"cores": 2, "storage": 10 * GIB}),
        ({}, True, {"cores": 2}),
        ({"swap": 1, "OS-FLV-EXT-DATA:ephemeral": 5}, True, {"cores": 2, "storage": 6 * GIB}),
        ({"extra_specs": {"hw:cpu_policy": "dedicated"}}, True, {"dedicated-cores": 2}),
        ({"extra_specs": {"resources:VCPU": "1", "resources:DISK_GB": "0"}}, False, {"cores": 1}),
    ],
)
def test_a_flavor_takes_what_nova_would_ask_placement_for(changes, from_volume, amounts):
    needs = HostRequirements.of(FLAVOR | changes, boots_from_volume=from_volume)
    assert needs.amounts == amounts | {"memory": GIB}


@pytest.mark.parametrize(
    ("specs", "suits"),
    [
        ({"trait:FAST": "required", "trait:SLOW": "forbidden"}, True),
        ({"trait:SLOW": "required"}, False),
        ({"trait:FAST": "forbidden"}, False),
        ({"aggregate_instance_extra_specs:disks": "ssd"}, True),
        ({"aggregate_instance_extra_specs:disks": "tape"}, False),
        ({"aggregate_instance_extra_specs:disks": "<or> ssd <or> tape"}, True),
        ({"resources:VCPU": "5"}, False),
    ],
)
def test_a_flavor_runs_only_where_its_extra_specs_let_it(specs, suits):
    needs = HostRequirements.of(FLAVOR | {"extra_specs": specs}, boots_from_volume=True)
    assert needs.are_met({"cores": 4, "memory": GIB}, {"FAST"}, {"disks": {"ssd"}}) is suits


def test_a_server_launched_or_deleted_since_the_listing_is_not_foreign(cloud):
    empty = cloud.listing()
    cloud.launcher.launch(replace(cloud.spec, host="a"))
    cloud.held["a"] = {"s": TWO, "theirs": {"VCPU": 1}}
    assert cloud.usage(empty) == {"a": 1, "b": 0}
    cloud.clock.advance(61)
    assert cloud.usage(empty) == {"a": 3, "b": 0}, "an allocation that has leaked takes room"


def test_a_server_with_our_tags_that_is_not_on_the_books_is_usage(cloud):
    cloud.boot("a")
    listing = cloud.listing()
    assert cloud.usage(listing) == {"a": 0, "b": 0}
    assert cloud.usage(replace(listing, ours=(), foreign=listing.ours)) == {"a": 2, "b": 0}


@pytest.mark.parametrize("restarted", [False, True])
def test_neither_end_of_a_migration_is_foreign(cloud, restarted):
    cloud.boot("a", status="MIGRATING" if restarted else "ACTIVE")
    listing = cloud.listing()
    if not restarted:
        cloud.inventory.migrate(replace(cloud.spec, host="b"), listing.ours[0])
    ends = {"source_compute": "a", "dest_compute": "b"}
    cloud.migrations = [
        {"uuid": "old", "status": "error", **ends},
        {"uuid": "m", "status": "running", **ends},
    ]
    cloud.held = {"a": {"m": TWO}, "b": {"s": TWO}}
    assert cloud.usage(listing) == {"a": 0, "b": 0}


def test_a_host_that_is_too_full_to_be_a_candidate_is_still_listed(cloud):
    cloud.full, cloud.held["b"] = {"b"}, {"theirs": {"VCPU": 8}}
    assert cloud.usage() == {"a": 0, "b": 8}


def test_a_hosts_size_is_read_again_only_when_it_changes(cloud):
    def sizes():
        return [host.capacity["cores"] for host in cloud.inventory.hosts(cloud.listing())]

    assert sizes() == sizes() == [8, 8]
    assert cloud.requests.count("GET /resource_providers/a/inventories") == 1
    cloud.cores = 6
    assert sizes() == [6, 6]


def test_a_disabled_host_can_be_dead_too(cloud):
    cloud.boot("a", host_status="MAINTENANCE")
    cloud.services["a"] |= {"status": "disabled", "state": "down"}
    (instance,) = cloud.listing().ours
    assert instance.state is State.UNKNOWN
    with pytest.raises(Refusal, match="host a is down"):
        cloud.driver.deleter(cloud.driver).delete(instance)
    assert "DELETE /servers/s" not in cloud.requests


def test_a_group_whose_creation_may_still_land_is_waited_for(cloud):
    def hang(path, body):
        raise TimeoutError

    cloud.change = hang
    with pytest.raises(TimeoutError):
        cloud.driver.groups.make(GROUP)
    del cloud.change
    cloud.clock.advance(14)
    assert not cloud.driver.groups.make(GROUP)
    cloud.clock.advance(2)
    assert cloud.driver.groups.make(GROUP)
    assert cloud.requests.count("POST /os-server-groups") == 2


def test_of_two_namesakes_the_one_with_members_is_used_and_both_are_ours(cloud):
    name = "nodeyard:i:p:n/apart"
    cloud.groups = [
        {"id": "1", "name": name, "members": []},
        {"id": "2", "name": "apart", "members": ["x"]},
        {"id": "3", "name": name, "members": ["s"]},
    ]
    assert cloud.driver.groups.of(GROUP) == "3"
    assert [each.id for each in cloud.driver.groups.all() if each.tags == TAGS] == ["1", "3"]


def test_a_group_that_goes_between_two_pages_hides_no_other(cloud):
    cloud.groups = [{"id": key, "name": key} for key in "12345"]

    def call(*arguments, **how):
        if len(cloud.requests) == 1:
            del cloud.groups[:2]
        return cloud.call(*arguments, **how)

    cloud.driver.api.call = call
    assert [each.id for each in cloud.driver.groups.all()] == ["3", "4", "5"]
