"""Failures of other tools in rolling out images."""

import math

from nodeyard.sdk import DriverError
from tests.support.images import BAD, Images


def test_only_a_version_that_has_booted_goes_live_and_failed_ones_leave_nothing(simulate):
    images = Images(simulate, pools={"small": {"min-ready": 1}}, keep=1)
    sim, cloud = images.sim, images.cloud
    assert images.add() == "ready"
    sim.checks.append(lambda: _holds_a_good_one(images))

    # The cloud goes away in mid-upload, so not even the abort gets through.
    cloud.fail("send segment", DriverError("502"), times=math.inf, after=True)
    cloud.fail("delete image", DriverError("502"), times=math.inf)
    assert (images.add(), images.held(), images.lease()) == ("failed", [1, 2], 1)
    cloud.mend()

    third = images.begin(BAD)
    sim.until(lambda: images.state_of(third) == "checking")
    assert (images.lease(), images.settle(third), images.lease()) == (1, "failed", 1)
    sim.run(120)
    assert images.held() == [1]

    fourth = images.begin()
    assert (images.lease(), images.settle(fourth)) == (1, "ready")
    sim.run(300)
    assert (images.lease(), images.held(), images.files(), sim.alarms()) == (4, [4], [], {})
    uploads = [event.details["version"] for event in sim.kinds("image.ready")]
    assert uploads == [1, 4]


def _holds_a_good_one(images):
    assert {1, 4} & set(images.held())
