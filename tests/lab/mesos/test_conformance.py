"""The conformance kit, on the stand-in for Mesos and Marathon."""

from contextlib import closing

from nodeyard.testing import DriverConformance, configs
from nodeyard.testing.conformance import hosts
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.runner import run_case
from nodeyard_mesos.driver import MesosDriver
from tests.support.mesos import StandIn
from tests.support.mesos.driving import section


class Hurried(MesosDriver):
    """The kit waits out the lag several times. A shorter one only makes it stricter."""

    listing_lag = 0.2


class TestMesos(DriverConformance):
    intercept = "marathon.servers"

    @classmethod
    def setup_class(cls):
        cls.mesos = mesos = StandIn()
        mesos.cluster.start_seconds = mesos.cluster.kill_seconds = 0.1
        # Room for four of ours, so that the kit can fill the quota.
        mesos.cluster.quotas["nodeyard"] = {"cpus": 3}
        mesos.marathon.create({"id": "/nodeyard/theirs", "cmd": "true", "role": "nodeyard"})
        mesos.marathons[0].down()
        mesos.leading_master = mesos.masters[2]
        cls.theirs = [each for each in mesos.contents() if "theirs" in each]
        label = {"image": "alpine", "ports": {"http": {}}, "constraints": [["rack", "IS", "r2"]]}
        pace = {"poll-interval": "0.05s", "idle-poll-interval": "0.2s"}
        cls.config = {"providers": {"mesos": section(mesos, label, **pace)}}
        cls.drivers = {"mesos": Hurried}
        super().setup_class()

    @classmethod
    def teardown_class(cls):
        with closing(cls.mesos):
            super().teardown_class()
            assert cls.mesos.contents() == cls.theirs


def test_the_inventory_conforms(tmp_path):
    with closing(StandIn()) as mesos:
        given = section(mesos, options={"inventory": True}, **{"poll-interval": "0.05s"})
        config = configs.load({"providers": {"mesos": given}}, tmp_path, {"mesos": Hurried})
        with Harness(config, "mesos") as harness:
            results = [run_case(harness, case) for case in hosts.CASES]
    assert {each.name: each.detail for each in results if each.outcome != "passed"} == {
        "migration_arrives": "the driver has no `migrate`",
        "group_is_shared": "the driver keeps no diversity groups",
    }
