"""The driver's single calls, on the real control plane."""

import base64
import gzip
import re

import pytest
import requests

from nodeyard.engine.state.calls import Observe
from nodeyard.sdk import (
    AuthFailed,
    DriverError,
    NoCapacity,
    QuotaExceeded,
    RateLimited,
    Rejected,
    State,
)
from nodeyard.testing.conformance.capacity import free_quota
from nodeyard.testing.conformance.instances import ready
from tests.support.installing import call
from tests.support.openstack import clouds_with, quota
from tests.support.processes import eventually

GIB = 1 << 30
NOVA_PORT, CINDER_PORT = 15004, 15006


def failure_of(harness, instance_id):
    return eventually(lambda: harness.listed(instance_id).error)


def test_a_server_gets_all_that_its_label_asks_for(harness_for, project, admin):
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
    harness = harness_for(label, {"zones": ["az2"], "prefer-ipv6": True})
    instance = ready(harness)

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


def test_a_file_of_user_data_reaches_nova_byte_for_byte(harness_for, admin, tmp_path):
    script = b"#!/bin/sh\r\necho caf\xe9\n\n"
    for content in (script, gzip.compress(script)):
        (tmp_path / "user-data").write_bytes(content)
        harness = harness_for({"user-data": {"file": "user-data"}})
        server = admin.call("compute", "GET", f"/servers/{ready(harness).id}")["server"]
        assert base64.b64decode(server["OS-EXT-SRV-ATTR:user_data"]) == content


def test_without_networks_nova_takes_the_only_one_or_says_why_not(harness_for, project):
    harness = harness_for({"networks": None, "floating-ip": True, "security-groups": ["default"]})
    assert ready(harness).connection.address.startswith("127.20.")
    harness.clean_up()

    project.network("second", "127.31.0.0/24")
    with pytest.raises(Rejected, match="Multiple possible networks"):
        harness.launch(harness.spec())


def test_the_least_flavor_is_not_one_that_wants_special_hardware(harness_for):
    harness = harness_for({"flavor": None, "cores": 1})
    assert harness.driver.catalog.plan(harness.driver.labels["small"]).flavor["name"] == "tiny"


def plan_of(harness, image_id=None):
    return harness.driver.catalog.plan(harness.driver.labels["small"], image_id)


def test_the_least_flavor_holds_the_images_virtual_size(harness_for, project, admin, tmp_path):
    call("qemu-img", "create", "-f", "qcow2", tmp_path / "sparse", "4100M")
    image = project.image("sparse", tmp_path / "sparse")
    admin.flavor("deep", vcpus=2, disk=5)
    harness = harness_for({"flavor": None, "cores": 1, "image": "sparse"})
    assert plan_of(harness).flavor["name"] == "deep"

    # The same goes for an image that Nodeyard uploads, both at a launch and in the label's cost.
    def for_an_upload():
        harness = harness_for({"flavor": None, "cores": 1, "image": "ours"})
        harness.driver.context.images = frozenset({"ours"})
        return harness

    assert plan_of(for_an_upload(), image).flavor["name"] == "deep"
    assert plan_of(for_an_upload()).flavor["name"] == "tiny"
    project.image(
        "ours-1", tmp_path / "sparse", tags=["nodeyard-image=ours", "nodeyard-provider=p"]
    )
    assert plan_of(for_an_upload()).flavor["name"] == "deep"


def test_a_name_that_the_openstack_command_finds_is_found(harness_for, project, admin, tmp_path):
    call("qemu-img", "create", "-f", "qcow2", tmp_path / "disk", "1M")
    hidden = project.image("hidden", tmp_path / "disk", os_hidden=True)
    shared = admin.make("network", "security_group", name="shared")["id"]
    sharing = {"object_type": "security_group", "object_id": shared, "target_tenant": project.id}
    admin.make("network", "rbac_policy", "/rbac-policies", action="access_as_shared", **sharing)
    plan = plan_of(
        harness_for({"image": "hidden", "networks": None, "security-groups": ["shared"]})
    )
    assert (plan.image, plan.security_groups) == (hidden, [shared])

    private = admin.flavor("private", **{"os-flavor-access:is_public": False})
    as_admin = harness_for({"flavor": "private"}, {"cloud": "lab-admin"})
    assert plan_of(as_admin).flavor["id"] == private["id"]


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
def test_a_name_that_the_cloud_lacks_is_named(harness_for, label, cause):
    harness = harness_for(label)
    with pytest.raises(Rejected, match=cause):
        harness.launch(harness.spec())


def test_an_image_must_be_active_and_have_its_name_to_itself(harness_for, project):
    def image(*, active):
        fields = {"name": "twin:1,a", "disk_format": "raw", "container_format": "bare"}
        path = f"/images/{project.call('image', 'POST', '/images', fields)['id']}"
        project.undoing.callback(project.call, "image", "DELETE", path)
        if active:
            binary = {"Content-Type": "application/octet-stream"}
            project.call("image", "PUT", f"{path}/file", data=bytes(512), headers=binary)
        return path.rpartition("/")[2]

    def chosen(name):
        driver = harness_for({"image": name}).driver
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
    harness_for, project, admin, service, limit, label, words
):
    harness = harness_for(label)
    with quota(admin, project, service, **limit), pytest.raises(QuotaExceeded, match=words):
        harness.launch(harness.spec())


def test_a_quota_fault_after_acceptance_is_a_refusal(harness_for, project, admin):
    harness = harness_for()

    def launch(spec):
        try:
            return harness.launch(spec)
        except QuotaExceeded:
            return None

    def late_refusals():
        """Launches at one moment pass Nova's first check together, and some fail its second."""
        harness.clean_up()
        accepted = list(filter(None, harness.together(launch, [harness.spec() for _ in range(4)])))
        eventually(
            lambda: all(harness.listed(each).state is not State.STARTING for each in accepted)
        )
        return [error for each in accepted if (error := harness.listed(each).error)]

    with quota(admin, project, "compute", instances=1):
        assert {type(error) for error in eventually(late_refusals)} == {QuotaExceeded}


def test_a_policy_403_is_not_a_quota_refusal(harness_for):
    harness = harness_for()
    spec = harness.spec()
    object.__setattr__(spec, "zone", "az1:compute2")  # only an admin may name a host
    with pytest.raises(Rejected, match="403: Policy doesn't allow"):
        harness.launch(spec)


def test_no_host_no_zone_and_no_address_are_no_capacity(harness_for, project):
    harness = harness_for({"flavor": "nohost"})
    error = failure_of(harness, harness.launch(harness.spec()))
    assert (type(error), str(error)) == (NoCapacity, "No valid host was found.")

    harness = harness_for(options={"zones": ["az9"]})
    with pytest.raises(NoCapacity, match="zone is not available"):
        harness.launch(harness.spec())

    full = project.network("full", "127.31.0.0/30")
    project.make("network", "port", network_id=full["id"])
    harness = harness_for({"networks": ["full"]})
    with pytest.raises(NoCapacity, match="No more IP addresses"):
        harness.launch(harness.spec())


def test_a_build_that_fails_on_every_host_is_no_lack_of_capacity(harness_for):
    harness = harness_for({"metadata": {"lab-fault": "build"}}, {"zones": ["az2"]})
    error = failure_of(harness, harness.launch(harness.spec()))
    assert (type(error), "Exhausted all hosts" in str(error)) == (DriverError, True)


def test_a_full_cinder_back_end_is_named_as_the_cause(harness_for, project, admin):
    harness = harness_for({"boot-volume": "500TiB"})
    with quota(admin, project, "block_storage", gigabytes=-1):
        with pytest.raises(NoCapacity, match=r"Cinder has no back end with room .* 512,000 GiB"):
            harness.launch(harness.spec())
        harness.clean_up()  # Cinder sets no quota below what is in use


def test_quota_comes_from_three_services_and_counts_what_others_have(harness_for, project, admin):
    project.server("theirs", "f-small")
    project.server("theirs, failed", "f-nohost")
    (public,) = project.call("network", "GET", "/networks?name=public")["networks"]
    project.make("network", "floatingip", floating_network_id=public["id"])
    project.make("block_storage", "volume", size=2)
    harness = harness_for({"networks": ["private"], "floating-ip": True, "boot-volume": "1.5GiB"})

    with (
        quota(admin, project, "compute", ram=-1),
        quota(admin, project, "block_storage", gigabytes=30, volumes=-1),
    ):
        found = harness.quota.snapshot(harness.launcher.observe(harness.installation))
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


def test_a_listing_survives_the_loss_of_the_item_that_a_page_starts_from(
    harness_for, project, wire
):
    harness = harness_for({"networks": ["private"]})
    (private,) = project.call("network", "GET", "/networks?name=private")["networks"]
    marks = [f"nodeyard:other:p:n-{number}" for number in range(6)]
    for mark in marks:
        project.make("network", "port", network_id=private["id"], description=mark)

    def delete_the_marker(request):
        if marker := re.search(r"/ports\?.*marker=([\w-]+)", request.url):
            wire.before = lambda request: None
            project.call("network", "DELETE", f"/ports/{marker[1]}", may_fail=True)

    wire.before = delete_the_marker
    found = {each.id for each in harness.all_resources()}
    assert found == {port["id"] for port in project.all("ports") if port["description"]}
    assert len(found) >= 5


def test_a_launch_whose_reply_is_lost_is_not_sent_again(
    openstack_lab, harness_for, project, wire, tmp_path
):
    options = clouds_with(openstack_lab, tmp_path, connect_retries=3, status_code_retries=3)
    harness = harness_for(options=options)
    assert harness.listing() == {}

    def cut(request):
        if request.method == "POST" and request.url.endswith("/servers"):
            raise requests.ConnectionError("reset")

    wire.after = cut
    with pytest.raises(DriverError) as caught:
        harness.launch(harness.spec())
    assert type(caught.value) is DriverError
    assert len(harness.listing()) == len(project.all("servers")) == 1


def test_every_request_has_a_time_out_and_passes_the_rate_limit(harness_for, wire, monkeypatch):
    harness, turns = harness_for({"networks": ["private"]}, call_timeout="45s"), []
    monkeypatch.setattr(harness.driver.context.limiter, "acquire", turns.append)
    free_quota(harness)
    harness.all_resources()
    assert "POST /v3/auth/tokens" in wire.lines()
    assert len(turns) == len(wire)
    assert all(0 < timeout <= 45 for _, timeout in wire)


def test_a_rate_limit_that_leaves_no_turn_passes_through_the_library(harness_for):
    with pytest.raises(RateLimited):
        harness_for(rate="1/h").launcher.list_instances()


def test_a_refused_token_is_replaced_unnoticed(harness_for, wire):
    harness = harness_for()
    harness.listing()
    wire.clear()

    def spoil(request):
        wire.before = lambda request: None
        request.headers["X-Auth-Token"] = "expired"

    wire.before = spoil
    assert harness.listing() == {}
    listing = "GET /v2.1/servers/detail"
    assert wire.lines() == [listing, "POST /v3/auth/tokens", listing]


def test_a_corrected_password_is_read_without_a_restart(openstack_lab, harness_for, tmp_path):
    harness = harness_for(options=clouds_with(openstack_lab, tmp_path, {"password": "wrong-one"}))
    with pytest.raises(AuthFailed, match="Keystone answered 401"):
        harness.listing()
    clouds_with(openstack_lab, tmp_path)
    assert harness.listing() == {}


def test_a_volume_that_is_still_reserved_for_a_server_that_has_gone_is_freed(harness_for, project):
    harness = harness_for({"boot-volume": "1GiB"})
    spec = harness.spec()
    eventually(lambda: harness.launcher.prepare(spec))
    (volume,) = harness.resources()
    holder = project.server("holder")
    attachment = {"attachment": {"volume_uuid": volume.id, "instance_uuid": holder["id"]}}
    project.call("block_storage", "POST", "/attachments", attachment, microversion="3.27")

    with pytest.raises(Rejected, match="Volume status must be"):
        harness.deleter.delete_resource(volume)
    project.call("compute", "DELETE", f"/servers/{holder['id']}")
    eventually(lambda: not project.all("servers"))
    harness.deleter.delete_resource(volume)
    eventually(lambda: not project.all("volumes"))


def test_a_round_is_one_listing_of_servers_however_many_there_are(harness_for, wire):
    harness = harness_for({"networks": ["private"]})
    now = harness.clock.monotonic()
    harness.clock.monotonic = lambda: now  # so that no cache ages

    def calls_in_a_round():
        wire.clear()
        seen = harness.adapter.perform(
            Observe(
                provider="p",
                installation=harness.installation,
                with_resources=False,
                refresh_quota=False,
            )
        )
        return len(seen.ours), wire.lines()

    listing = "GET /v2.1/servers/detail"
    calls_in_a_round()  # the first also logs in, and reads the quota
    rounds, launched = [], 0
    for more in (1, 2, 3):
        harness.together(harness.launch, [harness.spec() for _ in range(more)])
        launched += more
        assert len(harness.listing()) == launched, "also while Nova has some in two databases"
        eventually(lambda: all(each.host for each in harness.listing().values()))
        rounds.append(calls_in_a_round())
    del harness.clock.monotonic
    # The lab's pages hold four.
    assert rounds == [(1, [listing]), (3, [listing]), (6, [listing, listing])]


def test_a_floating_ip_that_no_router_can_carry_fails_the_launch(harness_for, project):
    project.network("island", "127.31.0.0/24")
    harness = harness_for({"networks": ["island"], "floating-ip": "public"})
    with pytest.raises(Rejected, match="is not reachable from subnet"):
        ready(harness)


def test_a_service_that_is_down_is_named_and_stops_only_what_needs_it(harness_for, wire):
    def refuse(port):
        def before(request):
            if f":{port}/" in f"{request.url}/":
                raise requests.ConnectionError("connection refused")

        wire.before = before

    harness = harness_for({"boot-volume": "1GiB"})
    refuse(NOVA_PORT)
    with pytest.raises(DriverError, match=r"Nova cannot be reached.*connection refused"):
        harness.listing()
    refuse(CINDER_PORT)
    assert free_quota(harness)[0].keys() == {"instances", "cores", "memory"}
