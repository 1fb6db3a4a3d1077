"""The OpenStack driver's reading of replies and files. tests/lab has it on a real cloud.

The replies here are stand-ins, for what the lab cannot be made to say.
"""

import subprocess
import sys

import pytest
from pydantic import ValidationError

from nodeyard.sdk import (
    Context,
    DriverError,
    LaunchSpec,
    NoCapacity,
    NotFound,
    Owner,
    QuotaExceeded,
    RateLimited,
    Rejected,
    State,
)
from nodeyard.testing import VirtualClock
from nodeyard_openstack import errors, flavors, servers
from nodeyard_openstack.driver import OpenStackDriver
from nodeyard_openstack.options import OpenStackLabel, OpenStackOptions
from tests.support.processes import ROOT

GIB = 1 << 30


def label(**fields):
    return OpenStackLabel(**{"image": "i", "flavor": "f"} | fields)


def server(status="ACTIVE", **fields):
    return {"id": "s", "status": status, "metadata": {"nodeyard-ssh-port": "22"}} | fields


@pytest.fixture
def driver_on(tmp_path):
    """Return a driver whose requests go to `answer(service, path, query)`."""

    def make(answer, **fields):
        context = Context(provider="p", state_dir=tmp_path, clock=VirtualClock())
        driver = OpenStackDriver(OpenStackOptions(cloud="c"), {"small": label(**fields)}, context)
        driver.api.project = lambda: "project"
        driver.api.call = lambda service, method, path, body=None, query=None, version=None: answer(
            service, path, query
        )
        driver.api.region = lambda: "east"
        return driver

    return make


@pytest.mark.parametrize(
    ("status", "body", "wait", "kind"),
    [
        (
            403,
            {"forbidden": {"message": "Project p is over a limit for [cores]"}},
            None,
            QuotaExceeded,
        ),
        (
            403,
            {"forbidden": {"message": "Maximum number of metadata items exceeds 128"}},
            None,
            Rejected,
        ),
        (413, {"overLimit": {"message": "VolumeSizeExceedsLimit: too large"}}, 0, Rejected),
        (413, {"overLimit": {"message": "This request was rate-limited."}}, 7, RateLimited),
        (429, None, None, RateLimited),
        (
            400,
            {"NeutronError": {"message": "Unable to find any IP address on x"}},
            None,
            NoCapacity,
        ),
        (500, {"computeFault": {"message": "Quota exceeded, perhaps"}}, None, DriverError),
        (503, None, 5, DriverError),
        (504, ["odd"], None, DriverError),
    ],
)
def test_a_reply_is_a_refusal_only_if_nothing_can_have_been_done(status, body, wait, kind):
    assert type(errors.from_reply("Nova", status, body, wait)) is kind


@pytest.mark.parametrize(
    ("record", "state"),
    [
        (server("BUILD"), State.STARTING),
        (server("HARD_REBOOT"), State.RUNNING),
        (server("MIGRATING"), State.RUNNING),
        (server("VERIFY_RESIZE"), State.RUNNING),
        (server("SHUTOFF"), State.STOPPED),
        (server("PAUSED"), State.STOPPED),
        (server("SUSPENDED"), State.STOPPED),
        (server("SHELVED"), State.STOPPED),
        (server("SHELVED_OFFLOADED"), State.STOPPED),
        (server("RESCUE"), State.STOPPED),
        (server("SHUTOFF", **{"OS-EXT-STS:task_state": "deleting"}), State.DELETING),
        (server("UNKNOWN"), State.UNKNOWN),
        (server("ERROR", **{"OS-EXT-STS:task_state": "deleting"}), State.DELETING),
        (server("SOFT_DELETED"), State.DELETING),
    ],
)
def test_a_status_that_passes_loses_no_node(record, state):
    assert servers.instance(record, prefer_ipv6=False).state is state


def test_a_stopped_server_on_a_host_that_is_down_is_unknown():
    record = server("SHUTOFF", **{servers.HOST: "h"})
    assert servers.instance(record, prefer_ipv6=False, down={"h"}).state is State.UNKNOWN


@pytest.mark.parametrize(
    ("fault", "kind"), [({"message": "No valid host was found. "}, NoCapacity), (None, DriverError)]
)
def test_a_fault_that_the_listing_lacks_is_asked_for_until_it_is_known(driver_on, fault, kind):
    ours, asked = Owner(installation="i", provider="p", node="n").tags(), []

    def answer(service, path, query):
        if path == "/servers/detail":
            return {"servers": [server("ERROR", metadata=ours), server("ERROR", id="theirs")]}
        asked.append(path)
        return {"server": {"fault": fault if len(asked) > 1 else None}}

    driver = driver_on(answer)
    launcher, seen = driver.launcher(driver), []
    for _ in range(3):
        seen.append(launcher.list_instances()[0])
        driver.context.clock.advance(6)
    assert [each.state for each in seen] == [State.STARTING, State.FAILED, State.FAILED]
    assert (type(seen[-1].error), asked) == (kind, ["/servers/s", "/servers/s"])


@pytest.mark.parametrize(
    ("prefer_ipv6", "kinds", "chosen"),
    [
        (False, "46f", "f"),
        (False, "l64", "4"),
        (False, "6", "6"),
        (True, "4fl6", "6"),
        (True, "4l", "4"),
    ],
)
def test_the_address_follows_the_preference(prefer_ipv6, kinds, chosen):
    addresses = {
        "4": {"addr": "10.0.0.1", "version": 4},
        "6": {"addr": "2001:db8::1", "version": 6},
        "l": {"addr": "fe80::1", "version": 6},
        "f": {"addr": "192.0.2.1", "version": 4, "OS-EXT-IPS:type": "floating"},
    }
    record = server(addresses={"net": [addresses[kind] for kind in kinds]})
    link = servers.instance(record, prefer_ipv6=prefer_ipv6).connection
    assert link.address == addresses[chosen]["addr"]


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        ({"servers": [{"id": "s", "status": "UNKNOWN"}]}, "a cell of the cloud is down"),
        (None, "no list of servers"),
        ({"servers": [], "servers_links": [{"rel": "next", "href": "/?marker=m"}]}, "next page"),
        ({"servers": [], "servers_links": [{"rel": "next", "href": "/?page=2"}]}, "next page"),
    ],
)
def test_a_listing_that_may_be_partial_fails(driver_on, page, cause):
    driver = driver_on(lambda *_: page)
    with pytest.raises(DriverError, match=cause):
        driver.launcher(driver).list_instances()


def test_a_listing_starts_again_if_one_server_ends_two_pages_in_a_row(driver_on):
    more = {"servers": [server()], "servers_links": [{"rel": "next", "href": "/?marker=s"}]}
    pages = iter([more, more, more, {"servers": [server(id="t")]}])
    driver = driver_on(lambda *_: next(pages))
    assert [each.id for each in driver.launcher(driver).list_instances()] == ["s", "t"]


def test_a_server_that_drops_out_of_the_listing_is_gone_only_once_nova_says_so(driver_on):
    tags = Owner(installation="i", provider="p", node="n").tags()
    kept, deleted = server(metadata=tags), server(id="deleted", metadata=tags)
    listed, shown, asked = [kept, deleted, server(id="theirs")], {}, []

    def answer(service, path, query):
        if path == "/servers/detail":
            return {"servers": listed}
        asked.append(path)
        if not shown:
            raise NotFound("no such server")
        return {"server": shown}

    driver = driver_on(answer)
    launcher, shown = driver.launcher(driver), kept
    driver.deleter(driver).delete(launcher.list_instances()[1])
    listed, asked = [], []
    assert [each.id for each in launcher.list_instances()] == ["s"]
    shown = {"id": "s", "status": "UNKNOWN"}
    with pytest.raises(DriverError, match="a cell of the cloud is down"):
        launcher.list_instances()
    shown = None
    assert (launcher.list_instances(), launcher.list_instances()) == ([], [])
    assert asked == ["/servers/s"] * 3


def test_a_page_that_lost_its_link_to_a_server_being_scheduled_is_not_the_last(driver_on):
    new = server("BUILD", id="new", **{"OS-EXT-STS:task_state": "scheduling"})
    pages = {None: [new], "new": [server(id="old")]}
    driver = driver_on(lambda service, path, query: {"servers": pages[query.get("marker")]})
    assert [each.id for each in driver.launcher(driver).list_instances()] == ["new", "old"]


def test_a_cloud_may_forbid_the_kinds_that_no_label_uses(driver_on):
    asked = []

    def answer(service, path, query):
        asked.append(path)
        if path != "/ports":
            raise Rejected("disallowed by policy")
        # The filter is ignored, too.
        ports = [
            ("ours", "project", "nodeyard:i:p:n"),
            ("plain", "project", "nodeyard"),
            ("far", "x", "nodeyard:i:p:n"),
        ]
        return {
            "ports": [
                dict(zip(("id", "project_id", "description"), each, strict=True)) for each in ports
            ]
        }

    driver = driver_on(answer, networks=["private"])
    deleter = driver.deleter(driver)
    assert [each.id for _ in range(2) for each in deleter.list_resources()] == ["ours", "ours"]
    assert asked == ["/ports", "/floatingips", "/volumes/detail", "/os-server-groups", "/ports"]

    driver = driver_on(answer, networks=["private"], floating_ip=True)
    with pytest.raises(Rejected):
        list(driver.deleter(driver).list_resources())


def test_a_volume_restored_from_a_backup_of_ours_is_not_ours(driver_on):
    tags = Owner(installation="i", provider="p", node="n").tags()
    volumes = [
        {"id": "ours", "size": 1, "metadata": tags},
        {"id": "restored", "size": 1, "metadata": tags | {"src_backup_id": "b"}},
    ]
    driver = driver_on(lambda *_: {"volumes": volumes}, boot_volume=GIB)
    assert [each.id for each in driver.deleter(driver).list_resources()] == ["ours"]


@pytest.mark.parametrize(
    ("fields", "image", "chosen"),
    [
        ({"cores": 1}, {}, "small"),
        ({"cores": 1, "boot_volume": GIB}, {"min_disk": 50}, "diskless"),
        ({"cores": 1}, {"min_disk": 50}, "roomy"),
        ({"cores": 1}, {"min_ram": 4096}, "roomy"),
        ({"memory": 3 * GIB}, {}, "roomy"),
        ({"cores": 3}, {}, "wide"),
        ({"cores": 1}, {"virtual_size": 10 * GIB, "size": GIB, "min_disk": 0}, "small"),
        ({"cores": 1}, {"virtual_size": 10 * GIB + 1}, "roomy"),
        ({"cores": 1}, {"virtual_size": None, "size": 11 * GIB}, "roomy"),
        ({"cores": 1, "boot_volume": GIB}, {"virtual_size": 50 * GIB}, "diskless"),
        ({"flavor": "7"}, {}, "7"),
        ({"flavor": 2}, {}, "small"),
    ],
)
def test_the_least_flavor_that_suits_the_label_and_the_image(driver_on, fields, image, chosen):
    pinned = {"hw:cpu_policy": "dedicated"}
    offered = [
        {"id": "6", "name": "pinned", "vcpus": 3, "ram": 512, "disk": 10, "extra_specs": pinned},
        {"id": "7", "name": "diskless", "vcpus": 1, "ram": 512, "disk": 0},
        {"id": "2", "name": "small", "vcpus": 1, "ram": 1024, "disk": 10},
        {"id": "3", "name": "roomy", "vcpus": 2, "ram": 4096, "disk": 80},
        {
            "id": "4",
            "name": "7",
            "vcpus": 4,
            "ram": 1024,
            "disk": 10,
            "extra_specs": {"pci_passthrough:alias": "a:1"},
        },
        {"id": "5", "name": "wide", "vcpus": 8, "ram": 8192, "disk": 10},
    ]
    reply = {"flavors": offered, "images": [{"id": "i", "status": "active"} | image]}
    driver = driver_on(lambda *_: reply, **{"flavor": None} | fields)
    assert driver.catalog.plan(driver.labels["small"]).flavor["name"] == chosen


@pytest.mark.parametrize(
    ("specs", "shared", "dedicated"),
    [
        ({}, 8, 0),
        ({"hw:cpu_policy": "shared", "hw:emulator_threads_policy": "isolate"}, 8, 0),
        ({"hw:cpu_policy": "dedicated"}, 0, 8),
        ({"hw:cpu_policy": "dedicated", "hw:emulator_threads_policy": "isolate"}, 0, 9),
        ({"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "0-3, ^2,7"}, 4, 4),
        ({"hw:cpu_policy": "mixed", "hw:cpu_realtime_mask": "^0-1"}, 2, 6),
        ({"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "6-99999999999,x"}, 6, 2),
        ({"resources:PCPU": "6", "resources1:VCPU": "2"}, 2, 6),
        ({"resources:VCPU": "0", "resources:CUSTOM_METAL": "1"}, 0, 0),
    ],
)
def test_a_flavors_cores_are_shared_or_dedicated_as_nova_counts_them(specs, shared, dedicated):
    assert flavors.cpus({"vcpus": 8, "extra_specs": specs}) == (shared, dedicated)


def limit(name, amount, region=None):
    return {"resource_name": name, "default_limit": amount, "region_id": region}


@pytest.mark.parametrize(
    ("registered", "items", "limits"),
    [
        ([], 128, {"instances": 5, "cores": 0, "memory": 0}),
        ([limit("image_count_total", 1)], 128, {"instances": 5, "cores": 0, "memory": 0}),
        ([limit("class:VCPU", 9, "west")], 128, {"instances": 5, "cores": 0, "memory": 0}),
        ([], 0, {"instances": 5}),
        ([limit("servers", 5, "east")], 128, {"instances": 5}),
        ([limit("class:VCPU", 0), limit("class:PCPU", -1)], 0, {"instances": 5, "shared-cores": 0}),
        (None, 128, {"instances": 5}),
    ],
)
def test_a_limit_of_0_counts_only_if_it_cannot_mean_unregistered(
    driver_on, registered, items, limits
):
    def answer(service, path, query):
        if service == "Nova":
            nova = {"maxTotalInstances": 5, "maxTotalCores": 0, "maxTotalRAMSize": 0}
            return {"limits": {"absolute": nova | {"maxServerMeta": items}}}
        if registered is None:
            raise Rejected("disallowed by policy")
        return {"registered_limits": registered, "limits": []}

    driver = driver_on(answer)
    assert driver.quota(driver).limits() == limits


def test_a_cloud_that_forbids_a_forced_delete_gets_a_plain_one(driver_on):
    asked = []

    def answer(service, path, query):
        asked.append(path)
        if path.endswith("/action"):
            body = {"forbidden": {"message": "Policy doesn't allow it to be performed."}}
            raise errors.from_reply(service, 403, body, None)

    driver = driver_on(answer)
    driver.deleter(driver).delete(servers.instance(server(), prefer_ipv6=False))
    assert asked == ["/servers/s/action", "/servers/s"]


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([{"resource_uuid": "v", "user_message": "copy image to volume:No."}], "to volume:No."),
        ([{"resource_uuid": "other", "user_message": "Not ours."}], "it gives no cause"),
        (None, "it gives no cause"),
    ],
)
def test_a_failed_volume_has_the_cause_that_cinder_gives(driver_on, messages, cause):
    tags = Owner(installation="i", provider="p", node="n").tags()

    def answer(service, path, query):
        if path != "/messages":
            return {"volumes": [{"id": "v", "status": "error", "size": 1, "metadata": tags}]}
        if messages is None:
            raise Rejected("disallowed by policy")
        return {"messages": messages}

    spec = LaunchSpec(name="n", tags=tags, label="small", options=label(boot_volume=GIB))
    with pytest.raises(DriverError, match=cause) as caught:
        driver_on(answer).volumes.make(spec, "i", None)
    assert type(caught.value) is DriverError


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"cores": 2}, "either a flavor"),
        ({"flavor": None}, "either a flavor"),
        ({"networks": [], "floating_ip": True}, "needs a network"),
        ({"volume_type": "ssd"}, "needs boot-volume"),
        ({"metadata": {"Nodeyard-node": "n"}}, "Nodeyard's own"),
        ({"metadata": {"a/b": "c"}}, "pattern"),
        ({"user": "-oProxyCommand"}, "pattern"),
        ({"user_data": "x" * 49_150}, "limit of 49,149 bytes"),
    ],
)
def test_a_label_that_nova_would_refuse_is_refused_first(fields, cause):
    with pytest.raises(ValidationError, match=cause):
        label(**fields)


def test_a_zone_that_names_a_host_is_refused_with_the_cause():
    with pytest.raises(ValidationError, match="cannot name a host"):
        OpenStackOptions(cloud="c", zones=["az1:compute2"])


def test_user_data_is_never_shown_but_a_change_to_it_is():
    one, other = (label(user_data=text).model_dump_json() for text in ("secret one", "secret two"))
    assert one != other
    assert "secret" not in one


def test_the_library_is_not_imported_before_the_first_call():
    script = """if True:
        import sys
        from pathlib import Path
        from nodeyard.config.loading import load_config
        from nodeyard.runtime.drivers.factory import DriverFactory
        from nodeyard.sdk import SystemClock
        DriverFactory(SystemClock()).build(load_config(Path("etc/openstack.yaml")), {})
        print(sorted({"nodeyard_openstack", "openstack", "keystoneauth1"} & sys.modules.keys()))
    """
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert printed == "['nodeyard_openstack']\n"
