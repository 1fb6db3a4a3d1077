"""The driver's single calls, on the real control plane."""

import base64
import json
import re

import pytest
import requests
import yaml

from nodeyard.engine.calls import Observe
from nodeyard.sdk import (
    AuthFailed,
    DriverError,
    NoCapacity,
    QuotaExceeded,
    RateLimited,
    Rejected,
    State,
)
from nodeyard.testing.conformance.instances import ready
from nodeyard.testing.conformance.room import free_quota
from tests.support.openstack import quota
from tests.support.processes import eventually

GIB = 1 << 30
NOVA_PORT, CINDER_PORT = 15004, 15006


def clouds_with(lab, tmp_path, auth=None, **changes):
    """Write a changed copy of the lab's clouds.yaml, and return the option that names it."""
    clouds = yaml.safe_load((lab.directory / "clouds.yaml").read_text())
    clouds["clouds"]["lab"] |= changes
    clouds["clouds"]["lab"]["auth"] |= auth or {}
    clouds["cache"] = {
        "class": "dogpile.cache.memory",
        "expiration": {"compute.servers.detail": 99},
    }
    (tmp_path / "clouds.yaml").write_text(json.dumps(clouds))
    return {"clouds-file": str(tmp_path / "clouds.yaml")}


def failure_of(bench, instance_id):
    return eventually(lambda: bench.listed(instance_id).error)


def test_a_server_gets_all_that_its_label_asks_for(bench_for, project, admin):
    project.network("six", "fd00:6e79::/64")
    project.make("network", "security_group", name="web")
    project.make("compute", "keypair", "/os-keypairs", name="ours")
    label = {
        "flavor": None,
        "cores": 1,
        "memory": "1GiB",
        "networks": ["private", "six"],
        "security-groups": ["web"],
        "key-pair": "ours",
        "user-data": "#!/bin/sh\necho é",
        "config-drive": True,
        "metadata": {"team": "a/b", "floor": 3},
        "user": "ubuntu",
    }
    bench = bench_for(label, {"zones": ["az2"], "prefer-ipv6": True})
    instance = ready(bench)

    server = admin.call("compute", "GET", f"/servers/{instance.id}")["server"]
    assert (server["flavor"]["original_name"], server["key_name"]) == ("small", "ours")
    assert (server["OS-EXT-AZ:availability_zone"], server["config_drive"]) == ("az2", "True")
    assert base64.b64decode(server["OS-EXT-SRV-ATTR:user_data"]).decode() == label["user-data"]
    assert server["metadata"].items() >= {"team": "a/b", "floor": "3"}.items()
    assert {group["name"] for group in server["security_groups"]} == {"web"}
    link = instance.connection
    assert (link.address[:10], link.details["ipv4"][:7], link.user) == (
        "fd00:6e79:",
        "127.10.",
        "ubuntu",
    )
    assert instance.cost == {"cores": 2, "memory": 2 * GIB}


def test_without_networks_nova_takes_the_only_one_or_says_why_not(bench_for, project):
    bench = bench_for({"networks": None, "floating-ip": True, "security-groups": ["default"]})
    assert ready(bench).connection.address.startswith("127.20.")
    bench.tidy()

    project.network("second", "127.31.0.0/24")
    with pytest.raises(Rejected, match="Multiple possible networks"):
        bench.launch(bench.spec())


def test_the_least_flavor_is_not_one_that_wants_special_hardware(bench_for):
    bench = bench_for({"flavor": None, "cores": 1})
    assert bench.driver.catalog.plan(bench.driver.labels["small"]).flavor["name"] == "tiny"


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ({"flavor": "huge"}, "the cloud has no flavor 'huge'"),
        ({"flavor": None, "cores": 9}, "no flavor has as many cores"),
        ({"image": "tin"}, "the cloud has no image 'tin'"),
        ({"image": "in:tiny,a&b=c"}, "the cloud has no image"),
        ({"networks": ["priv"]}, "the cloud has no network 'priv'"),
        ({"networks": ["private"], "security-groups": ["x"]}, "no security group 'x'"),
        ({"networks": ["private"], "floating-ip": "private"}, "no external network 'private'"),
    ],
)
def test_a_name_that_the_cloud_lacks_is_named(bench_for, label, cause):
    bench = bench_for(label)
    with pytest.raises(Rejected, match=cause):
        bench.launch(bench.spec())


def test_an_image_must_be_active_and_have_its_name_to_itself(bench_for, project):
    def image(*, active):
        fields = {"name": "twin:1,a", "disk_format": "raw", "container_format": "bare"}
        path = f"/images/{project.call('image', 'POST', '/images', fields)['id']}"
        project.undoing.callback(project.call, "image", "DELETE", path)
        if active:
            binary = {"Content-Type": "application/octet-stream"}
            project.call("image", "PUT", f"{path}/file", data=bytes(512), headers=binary)
        return path.rpartition("/")[2]

    def chosen(name):
        driver = bench_for({"image": name}).driver
        return driver.catalog.plan(driver.labels["small"]).image

    image(active=False)
    with pytest.raises(Rejected, match="is queued, and not active"):
        chosen("twin:1,a")
    first = image(active=True)
    assert chosen("twin:1,a") == first
    image(active=True)
    with pytest.raises(Rejected, match=f"more than one image is called 'twin:1,a'.*{first}"):
        chosen("twin:1,a")
    hide = [{"op": "replace", "path": "/os_hidden", "value": True}]
    patch = {"Content-Type": "application/openstack-images-v2.1-json-patch"}
    project.call("image", "PATCH", f"/images/{first}", hide, headers=patch)
    assert chosen(first) == first


@pytest.mark.parametrize(
    ("service", "limit", "label", "words"),
    [
        ("compute", {"instances": 0}, {}, "403: Quota exceeded for instances"),
        ("compute", {"cores": 0, "ram": 1}, {}, "403: Quota exceeded for cores, ram"),
        ("network", {"port": 1}, {"networks": ["private"]}, "409: Quota exceeded"),
        ("network", {"port": 1}, {"networks": None}, "403: Maximum number of ports"),
        ("block_storage", {"gigabytes": 1}, {"boot-volume": "1.5GiB"}, "413: VolumeSizeExceeds"),
        ("block_storage", {"volumes": 0}, {"boot-volume": "1GiB"}, "413: VolumeLimitExceeded"),
    ],
)
def test_each_services_quota_refusal_is_typed(
    bench_for, project, admin, service, limit, label, words
):
    bench = bench_for(label)
    with quota(admin, project, service, **limit), pytest.raises(QuotaExceeded, match=words):
        bench.launch(bench.spec())


def test_a_quota_fault_after_acceptance_is_a_refusal(bench_for, project, admin):
    bench = bench_for()

    def launch(spec):
        try:
            return bench.launch(spec)
        except QuotaExceeded:
            return None

    def late_refusals():
        """Launches at one moment pass Nova's first check together, and some fail its second."""
        bench.tidy()
        accepted = list(filter(None, bench.together(launch, [bench.spec() for _ in range(4)])))
        eventually(lambda: all(bench.listed(each).state is not State.STARTING for each in accepted))
        return [error for each in accepted if (error := bench.listed(each).error)]

    with quota(admin, project, "compute", instances=1):
        assert {type(error) for error in eventually(late_refusals)} == {QuotaExceeded}


def test_a_policy_403_is_not_a_quota_refusal(bench_for):
    bench = bench_for()
    spec = bench.spec()
    object.__setattr__(spec, "zone", "az1:compute2")  # only an admin may name a host
    with pytest.raises(Rejected, match="403: Policy doesn't allow"):
        bench.launch(spec)


def test_no_host_no_zone_and_no_address_are_no_capacity(bench_for, project):
    bench = bench_for({"flavor": "nohost"})
    error = failure_of(bench, bench.launch(bench.spec()))
    assert (type(error), str(error)) == (NoCapacity, "No valid host was found.")

    bench = bench_for(options={"zones": ["az9"]})
    with pytest.raises(NoCapacity, match="zone is not available"):
        bench.launch(bench.spec())

    full = project.network("full", "127.31.0.0/30")
    project.make("network", "port", network_id=full["id"])
    bench = bench_for({"networks": ["full"]})
    with pytest.raises(NoCapacity, match="No more IP addresses"):
        bench.launch(bench.spec())


def test_quota_comes_from_three_services_and_counts_what_others_have(bench_for, project, admin):
    project.server("theirs", "f-small")
    project.server("theirs, failed", "f-nohost")
    (public,) = project.call("network", "GET", "/networks?name=public")["networks"]
    project.make("network", "floatingip", floating_network_id=public["id"])
    project.make("block_storage", "volume", size=2)
    bench = bench_for({"networks": ["private"], "floating-ip": True, "boot-volume": "1.5GiB"})

    with (
        quota(admin, project, "compute", ram=-1),
        quota(admin, project, "block_storage", gigabytes=30, volumes=-1),
    ):
        found = bench.quota.snapshot(bench.launcher.observe(bench.installation))
    assert found.limits == {
        "instances": 10,
        "cores": 20,
        "ports": 50,
        "addresses": 5,
        "storage": 30 * GIB,
    }
    assert found.foreign == {
        "instances": 2,
        "cores": 3,
        "memory": 2.5 * GIB,
        "ports": 1,
        "addresses": 1,
        "volumes": 1,
        "storage": 2 * GIB,
    }
    assert found.costs["small"] == {
        "instances": 1,
        "cores": 1,
        "memory": GIB / 2,
        "ports": 1,
        "addresses": 1,
        "volumes": 1,
        "storage": 2 * GIB,
    }


def test_a_listing_survives_the_loss_of_the_item_that_a_page_starts_from(bench_for, project, wire):
    bench = bench_for({"networks": ["private"]})
    (private,) = project.call("network", "GET", "/networks?name=private")["networks"]
    marks = [f"nodeyard:other:p:n-{number}" for number in range(6)]
    for mark in marks:
        project.make("network", "port", network_id=private["id"], description=mark)

    def delete_the_marker(request):
        if marker := re.search(r"/ports\?.*marker=([\w-]+)", request.url):
            wire.before = lambda request: None
            project.call("network", "DELETE", f"/ports/{marker[1]}", may_fail=True)

    wire.before = delete_the_marker
    found = {each.id for each in bench.all_resources()}
    assert found == {port["id"] for port in project.all("ports") if port["description"]}
    assert len(found) >= 5


def test_a_launch_whose_reply_is_lost_is_not_sent_again(
    openstack_lab, bench_for, project, wire, tmp_path
):
    options = clouds_with(openstack_lab, tmp_path, connect_retries=3, status_code_retries=3)
    bench = bench_for(options=options)
    assert bench.listing() == {}

    def cut(request):
        if request.method == "POST":
            raise requests.ConnectionError("reset")

    wire.after = cut
    with pytest.raises(DriverError) as caught:
        bench.launch(bench.spec())
    assert type(caught.value) is DriverError
    assert len(bench.listing()) == len(project.all("servers")) == 1


def test_every_request_has_a_time_out_and_passes_the_rate_limit(bench_for, wire, monkeypatch):
    bench, turns = bench_for({"networks": ["private"]}, call_timeout="45s"), []
    monkeypatch.setattr(bench.driver.context.limiter, "acquire", turns.append)
    free_quota(bench)
    bench.all_resources()
    assert "POST /v3/auth/tokens" in wire.lines()
    assert len(turns) == len(wire)
    assert all(0 < timeout <= 45 for _, timeout in wire)


def test_a_rate_limit_that_leaves_no_turn_passes_through_the_library(bench_for):
    with pytest.raises(RateLimited):
        bench_for(rate="1/h").launcher.list_instances()


def test_a_refused_token_is_replaced_unnoticed(bench_for, wire):
    bench = bench_for()
    bench.listing()
    wire.clear()

    def spoil(request):
        wire.before = lambda request: None
        request.headers["X-Auth-Token"] = "expired"

    wire.before = spoil
    assert bench.listing() == {}
    listing = "GET /v2.1/servers/detail"
    assert wire.lines() == [listing, "POST /v3/auth/tokens", listing]


def test_a_mended_password_is_read_without_a_restart(openstack_lab, bench_for, tmp_path):
    bench = bench_for(options=clouds_with(openstack_lab, tmp_path, {"password": "wrong-one"}))
    with pytest.raises(AuthFailed, match="Keystone answered 401"):
        bench.listing()
    clouds_with(openstack_lab, tmp_path)
    assert bench.listing() == {}


def test_a_volume_that_is_still_reserved_for_a_server_that_has_gone_is_freed(bench_for, project):
    bench = bench_for({"boot-volume": "1GiB"})
    spec = bench.spec()
    eventually(lambda: bench.launcher.prepare(spec))
    (volume,) = bench.resources()
    holder = project.server("holder")
    attachment = {"attachment": {"volume_uuid": volume.id, "instance_uuid": holder["id"]}}
    project.call("block_storage", "POST", "/attachments", attachment, microversion="3.27")

    with pytest.raises(Rejected, match="Volume status must be"):
        bench.deleter.delete_resource(volume)
    project.call("compute", "DELETE", f"/servers/{holder['id']}")
    eventually(lambda: not project.all("servers"))
    bench.deleter.delete_resource(volume)
    eventually(lambda: not project.all("volumes"))


def test_a_round_is_one_listing_of_servers_however_many_there_are(bench_for, wire):
    bench = bench_for({"networks": ["private"]})
    now = bench.clock.monotonic()
    bench.clock.monotonic = lambda: now  # so that no cache ages

    def calls_in_a_round():
        wire.clear()
        seen = bench.backend.perform(
            Observe(
                provider="p",
                installation=bench.installation,
                with_resources=False,
                refresh_quota=False,
            )
        )
        return len(seen.ours), wire.lines()

    listing = "GET /v2.1/servers/detail"
    calls_in_a_round()  # the first also logs in, and reads the quota
    rounds, launched = [], 0
    for more in (1, 2, 3):
        bench.together(bench.launch, [bench.spec() for _ in range(more)])
        launched += more
        assert len(bench.listing()) == launched, "also while Nova has some in two databases"
        eventually(lambda: all(each.host for each in bench.listing().values()))
        rounds.append(calls_in_a_round())
    del bench.clock.monotonic
    # The lab's pages hold four.
    assert rounds == [(1, [listing]), (3, [listing]), (6, [listing, listing])]


def test_a_floating_ip_that_no_router_can_carry_fails_the_launch(bench_for, project):
    project.network("island", "127.31.0.0/24")
    bench = bench_for({"networks": ["island"], "floating-ip": "public"})
    with pytest.raises(Rejected, match="is not reachable from subnet"):
        ready(bench)


def test_a_service_that_is_down_is_named_and_stops_only_what_needs_it(bench_for, wire):
    def refuse(port):
        def before(request):
            if f":{port}/" in f"{request.url}/":
                raise requests.ConnectionError("connection refused")

        wire.before = before

    bench = bench_for({"boot-volume": "1GiB"})
    refuse(NOVA_PORT)
    with pytest.raises(DriverError, match=r"Nova cannot be reached.*connection refused"):
        bench.listing()
    refuse(CINDER_PORT)
    assert free_quota(bench)[0].keys() == {"instances", "cores", "memory"}
