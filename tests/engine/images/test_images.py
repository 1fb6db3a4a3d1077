"""Versions of an image: uploaded, checked, rolled out, rolled back and removed."""

import json
import math

import pytest

from nodeyard.config.errors import ConfigError
from nodeyard.engine.control import admin
from nodeyard.engine.images import builds, versions
from nodeyard.engine.state.calls import Build, SendImage
from nodeyard.engine.state.errors import Refused
from nodeyard.sdk import DriverError, Rejected
from tests.support.images import BAD, ONE_AT_A_TIME, Images, booting
from tests.support.simulation import Crash, driver_with, provider

WARM = {"small": {"min-ready": 4}}


@pytest.fixture
def images(simulate):
    return Images(simulate)


def test_a_lease_waits_until_a_node_has_booted_from_the_first_version(images):
    sim = images.sim
    lease = sim.lease()
    assert "the image ubuntu has no version that is ready on this provider yet" in sim.explain(
        lease
    )
    number = images.begin()
    sim.until(sim.servers)
    assert (images.state_of(number), sim.nodes_of(lease)) == ("checking", [])

    (checker,) = sim.servers()
    sim.until_state(lease, "active")
    assert (images.booted(sim.node_of(lease)), images.files()) == (1, [])
    assert checker.id not in [server.id for server in sim.servers()]


def test_each_provider_goes_its_own_way(simulate):
    providers = {
        "good": booting(),
        "broken": booting(),
        "unused": provider(options={"segment_size": "1KiB"}),
    }
    images = Images(simulate, providers)
    images.sim.clouds["broken"].fail("send segment", Rejected("too large"))
    assert images.add() == "ready"
    assert [images.held(name) for name in providers] == [[1], [], [1]]
    assert images.sim.calls("create server", images.sim.clouds["unused"]) == []
    assert "on broken, its upload failed: too large" in images.sim.alarms()["image-failed"]


def test_the_check_takes_a_new_node_and_warm_nodes_give_way_to_it(simulate):
    images = Images(simulate, {"cloud": booting(limits={"instances": 4})}, WARM)
    images.add()
    images.sim.run(60)
    assert images.add(BAD) == "failed"
    images.sim.run(120)
    assert [images.booted(node) for node in images.sim.nodes("ready")] == [1] * 4


def test_a_version_that_does_not_boot_slows_no_lease(images):
    images.add()
    number = images.begin(BAD)
    images.sim.until(lambda: len(images.sim.kinds("node.launch-failed")) == 3)
    assert images.sim.until_state(images.sim.lease(), "active") < 23
    assert images.settle(number) == "failed"


class Exits:
    def __init__(self, status):
        self.collect = lambda timeout: (status, b"", b"no docker\x1b")


@pytest.mark.parametrize(
    ("outcomes", "cause"),
    [
        ([0], None),
        ([DriverError("no login"), DriverError("no login"), 0], None),
        ([3], "it failed its check: the exit status was 3; its output was: no docker\\x1b"),
        ([DriverError("no login")] * 3, "its check could not be run: no login"),
    ],
)
def test_a_version_must_pass_its_check(simulate, outcomes, cause):
    left = list(outcomes)

    def execute(self, instance, command):
        assert command.argv == ("sh", "-c", "docker info")
        if isinstance(outcome := left.pop(0), Exception):
            raise outcome
        return Exits(outcome)

    images = Images(
        simulate,
        driver=driver_with("launcher", ONE_AT_A_TIME, execute=execute),
        check="docker info",
    )
    assert images.add() == ("failed" if cause else "ready")
    assert (images.sim.state.versions["ubuntu:1"].failures.get("cloud"), left) == (cause, [])


@pytest.mark.parametrize(("limit", "fewest"), [(99, 4), (4, 3)])
def test_warm_nodes_are_replaced_gradually(simulate, limit, fewest):
    images = Images(simulate, {"cloud": booting(limits={"instances": limit})}, WARM)
    sim, counts = images.sim, []
    images.add()
    sim.run(60)
    images.add()
    sim.checks.append(lambda: counts.append((len(sim.nodes("ready")), len(sim.nodes("launching")))))
    sim.run(40)
    sim.restart()
    sim.run(300)
    assert [images.booted(node) for node in sim.nodes()] == [2] * 4
    assert (min(ready for ready, _ in counts), max(new for _, new in counts)) == (fewest, 1)


def test_versions_beyond_keep_go_when_no_node_uses_them(images):
    images.add()
    lease = images.sim.active(ttl=86_400)
    assert [images.add() for _ in range(3)] == ["ready"] * 3
    images.sim.run(600)
    assert images.held() == [1, 3, 4]
    images.sim.release(lease)
    images.sim.run(90)
    assert (images.held(), list(images.sim.state.versions)) == ([3, 4], ["ubuntu:3", "ubuntu:4"])


def test_deleting_a_version_rolls_back_but_spares_the_last_and_any_in_use(simulate):
    images = Images(simulate, pools=WARM)
    sim = images.sim
    images.add(), images.add()
    sim.run(300)
    lease = sim.active(ttl=86_400)
    sim.do(versions.withdraw, "ubuntu", 2)
    assert images.lease() == 1
    sim.run(600)
    assert (images.held(), images.booted(sim.node_of(lease))) == ([1, 2], 2)

    sim.release(lease)
    sim.run(90)
    assert (images.held(), images.state_of(2), images.begin()) == ([1], None, 3)
    with pytest.raises(Refused, match="ubuntu:1 is the last good version on cloud"):
        sim.do(versions.withdraw, "ubuntu", 1)


@pytest.mark.parametrize("state", ["uploading", "checking"])
def test_a_version_can_be_deleted_on_its_way(images, state):
    sim = images.sim
    sim.hangs = lambda call: state == "uploading" and isinstance(call, SendImage)
    number = images.begin()
    sim.run(10)
    assert images.state_of(number) == state
    sim.do(versions.withdraw, "ubuntu", number)
    sim.unhang()
    sim.run(120)
    assert (images.cloud.things(), images.files(), sim.state.versions) == ([], [], {})


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("call", ["create image", "send segment", "finish image", "create server"])
def test_a_crash_at_any_step_ends_in_one_good_image(images, call, after):
    images.cloud.fail(call, Crash(), after=after)
    assert images.add() == "ready"
    images.sim.run(600)
    assert (images.sim.crashes, images.held(), images.sim.servers()) == (1, [1], [])
    assert (images.files(), images.sim.alarms()) == ([], {})


def test_a_file_that_changes_before_it_is_sent_fails_its_version(images):
    images.sim.hangs = lambda call: isinstance(call, SendImage)
    number = images.begin()
    images.files()[0].write_bytes(BAD)
    images.sim.unhang()
    assert images.settle(number) == "failed"
    assert "its file has changed" in images.sim.alarms()["image-failed"]


def test_a_version_that_is_not_listed_rests_and_is_never_deleted_for_it(images):
    images.add(), images.add()
    newest = images.cloud.things("image")[-1]
    images.cloud.change(newest.id, listed_at=math.inf)
    images.sim.run(600)
    assert images.lease() == 1
    assert "ubuntu:2 is missing or unusable" in images.sim.alarms()["images"]
    assert (images.state_of(1), images.state_of(2)) == ("ready", "missing")
    images.cloud.change(newest.id, listed_at=0)
    images.sim.run(600)
    assert (images.lease(), images.sim.alarms()) == (2, {})


def test_only_leaks_are_swept(images):
    images.sim.reload(images.providers | {"other": provider(["large"])})
    images.cloud.fail("finish image", Rejected("no"))
    images.add()
    images.add()
    images.sim.run(600)
    (good,) = images.cloud.things("image")
    retired = next(e for e in images.sim.store.items if e.startswith("uploads/")).partition("/")[2]
    assert good.tags["nodeyard-upload"] == retired
    changes = [
        {"nodeyard-installation": "other"},
        {"nodeyard-provider": "other"},
        {"nodeyard-upload": "u-lost-1"},
    ]
    leaked = good.tags | {"nodeyard-upload": "u-term1-2"}
    kept = [images.cloud.plant("image", leaked | change) for change in changes]
    images.cloud.plant("image", leaked)
    images.sim.run(600)
    assert images.cloud.things("image") == [good, *kept]
    assert f"the store has no record of {kept[-1].id}" in images.sim.alarms()["images"]


def test_an_image_that_cannot_be_deleted_raises_an_alarm(images):
    images.cloud.fail("delete image", Rejected("it is protected"), times=math.inf)
    images.add(BAD)
    images.sim.run(1200)
    assert "cannot be deleted: it is protected" in images.sim.alarms()["images"]
    assert len(images.sim.calls("delete image")) < 100


def test_a_provider_that_leaves_the_config_loses_its_images(simulate):
    images = Images(simulate, {"cloud": booting(), "other": booting()})
    images.add()
    images.sim.sections["images"]["ubuntu"]["providers"] = ["cloud"]
    images.sim.reload({"cloud": booting()})
    images.sim.run(290)
    assert images.held("other") == [1]
    images.sim.run(130)
    assert (images.held("other"), list(images.sim.state.providers)) == ([], ["cloud"])


def test_builds_repeat_at_the_rebuild_age_whatever_the_wall_clock_does(simulate):
    images = Images(
        simulate, build='echo "$NODEYARD_VERSION" > "$NODEYARD_OUTPUT.raw"', rebuild_age="1h"
    )
    sim = images.sim
    sim.run(1800)
    sim.clock.jump(7200)
    sim.reload(images.providers)
    sim.run(1790)
    assert images.held() == [1]
    sim.clock.jump(-7200)
    sim.run(1800)
    sim.restart()
    sim.run(1800)
    assert images.held() == [1, 2]
    sim.run(120)
    assert (images.held(), images.files()) == ([2, 3], [])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo 'no mirror'; exit 7", "ended with the status 7"),
        ("true", "$NODEYARD_OUTPUT cannot be read: No such file"),
        ('touch "$NODEYARD_OUTPUT"', "$NODEYARD_OUTPUT is empty"),
        (None, "a restart interrupted its build"),
    ],
)
def test_a_failed_build_says_why_and_leaves_nothing(simulate, command, cause):
    images = Images(simulate, build=command or "true")
    images.sim.hangs = lambda call: isinstance(call, Build) and command is None
    assert images.sim.do(builds.build, "ubuntu") is images.sim.do(builds.build, "ubuntu")
    if command is None:
        images.sim.restart()
    images.sim.run(10)
    assert cause in images.sim.alarms()["image-failed"]
    assert (images.state_of(1), images.files(), images.held()) == ("failed", [], [])


def test_a_restart_does_not_delete_the_last_good_version_for_a_missing_one(simulate):
    images = Images(simulate, keep=1)
    sim = images.sim
    images.add()
    lease = sim.active(ttl=7200)
    images.add()
    sim.run(60)
    images.cloud.vanish(images.cloud.things("image")[1].id)
    sim.run(1200)
    assert images.lease() == 1
    sim.release(lease)
    sim.run(600)
    assert images.held() == [1]
    sim.restart()
    sim.run(1200)
    assert images.held() == [1]


def test_a_version_that_had_no_check_gets_one_before_it_serves(simulate):
    images = Images(simulate, {"cloud": booting()})
    images.add()
    images.sim.reload({"cloud": booting("stock")})
    assert images.add(BAD) == "ready"
    images.sim.reload({"cloud": booting()})
    assert images.lease() == 1


@pytest.mark.parametrize("kind", ["uploads/", "versions/"])
def test_a_damaged_record_of_a_version_under_check_stops_no_server(simulate, kind):
    images = Images(simulate)
    sim = images.sim
    sim.do(admin.pause, "cloud", "maintenance")
    images.begin()
    sim.run(30)
    (key,) = [key for key in sim.store.items if key.startswith(kind)]
    sim.store.items[key] = sim.store.items[key][:5]
    sim.restart()
    sim.do(admin.resume, "cloud")
    sim.run(600)
    assert not sim.servers()


def test_a_paused_provider_holds_up_no_rebuild(simulate):
    providers = {"cloud": booting(), "other": booting()}
    images = Images(simulate, providers)
    images.sim.do(admin.pause, "other", "maintenance")
    section = images.sim.sections["images"]["ubuntu"]
    section |= {"build": 'echo boots > "$NODEYARD_OUTPUT"', "rebuild-age": "1h"}
    images.sim.reload(providers)
    images.sim.run(4 * 3600)
    assert images.sim.state.images["ubuntu"].last_number > 1


def test_a_provider_that_leaves_an_images_list_does_not_keep_it_for_ever(simulate):
    providers = {"cloud": booting(), "other": provider(["big"], {"segment_size": "1KiB"})}
    images = Images(simulate, providers)
    images.add()
    images.sim.sections["images"]["ubuntu"]["providers"] = ["cloud"]
    images.sim.reload(providers)
    for _ in range(3):
        images.add()
    images.sim.run(3600)
    images.sim.do(versions.withdraw, "ubuntu", 1)
    images.sim.run(60)
    assert images.held("other") == []


def test_an_upload_whose_first_call_fails_begins_afresh(images):
    images.cloud.fail("create image", DriverError("503"), times=2, after=True)
    assert images.add() == "ready"
    images.sim.run(120)
    assert (images.held(), images.sim.alarms()) == ([1], {})


def test_a_version_that_becomes_unusable_rests(images):
    images.add(), images.add()
    images.cloud.change(images.cloud.things("image")[-1].id, checksum=None)
    images.sim.run(600)
    assert (images.lease(), images.held()) == (1, [1, 2])


def test_a_version_is_not_checked_on_a_node_that_would_join_a_cluster(simulate):
    labels = {"worker": {"image": "ubuntu", "joins": True}, "small": {"image": "ubuntu"}}
    images = Images(simulate, {"cloud": provider(labels)})
    images.sim.sections["clusters"] = {"ci": {"manager": "cloud", "label": "worker"}}
    images.sim.reload(images.providers)
    assert images.add() == "ready"
    assert [event.label for event in images.sim.kinds("node.launching")] == ["small"]
    with pytest.raises(ConfigError, match="only a cluster's label boots this image"):
        images.sim.reload({"cloud": provider({"worker": labels["worker"]})})


def test_an_upload_that_never_started_costs_no_try_in_the_store_either(images):
    sim = images.sim
    images.begin()
    sim.coordinator.adapters["cloud"].context.limiter.pause(60)
    sim.run(1)
    assert json.loads(sim.store.items["versions/ubuntu:1"])["tries"] == {"cloud": 0}


def test_an_image_that_listings_left_out_is_not_swept_from_under_a_node(images):
    sim = images.sim
    images.add()
    lease = sim.active(ttl=86_400)
    images.add()
    sim.do(versions.withdraw, "ubuntu", 1)
    first = images.cloud.things("image")[0]
    images.cloud.change(first.id, listed_at=images.cloud.now() + 600)
    sim.run(3600)
    assert images.held() == [1, 2]
    sim.release(lease)
    sim.until(lambda: images.held() == [2])


def test_a_version_that_one_provider_has_lost_says_so(simulate):
    images = Images(simulate, {"east": booting(), "west": booting()})
    images.add()
    west = images.sim.clouds["west"]
    west.change(west.things("image")[0].id, listed_at=math.inf)
    images.sim.run(600)
    trouble = versions.trouble(images.sim.state, images.sim.state.versions["ubuntu:1"])
    assert (images.state_of(1), trouble) == ("ready", "it is missing from west")


def test_a_provider_that_was_added_later_is_an_alarm_until_the_next_version(images):
    images.add()
    images.sim.sections["images"]["ubuntu"]["providers"].append("west")
    images.sim.reload(images.providers | {"west": booting()})
    images.sim.run(600)
    assert "ubuntu:1 is not on west" in images.sim.alarms()["image-missing"]
    images.add()
    assert images.sim.alarms() == {}
