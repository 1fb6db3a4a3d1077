"""Failures of other tools in shrinking a cluster. The helper fails any test that kills work."""

import pytest

from nodeyard.sdk import DriverError
from nodeyard_fake import FakeDriver
from tests.support.clusters import Cluster
from tests.support.simulation import driver_with


@pytest.mark.parametrize("delay", [0, 9])
def test_a_host_that_takes_a_job_after_it_was_picked_is_kept(simulate, delay):
    cluster = Cluster(simulate)
    (host,) = cluster.scale(1)
    assert cluster.order(0).remove == [host.id]
    cluster.sim.run(delay)
    cluster.run(host)
    assert (cluster.settle(), cluster.state.shortfall) == ([host], 1)
    assert "it received work during its removal" in cluster.sim.kinds("cluster.kept")[0].message


@pytest.mark.parametrize("call", ["list workload", "list host"])
def test_a_failed_busy_probe_counts_as_busy(simulate, call):
    cluster = Cluster(simulate)
    (host,) = cluster.scale(1)
    cluster.order(0)
    cluster.sim.until(cluster.cordoned)
    cluster.cloud.fail(call, DriverError("502"), times=1000)
    cluster.sim.run(600)
    assert (cluster.hosts(), cluster.sim.calls("delete")) == ([host], [])


@pytest.mark.parametrize("lie", range(16))
def test_a_probe_that_says_idle_once_in_mid_job_kills_nothing(simulate, lie):
    answers = []

    def list_workloads(self):
        truth = FakeDriver.scaler.list_workloads(self)
        answers.extend(truth[:1])
        return [] if len(answers) == lie + 1 else truth

    # Under a drain that moves nothing, a busy host stays cordoned through many looks.
    driver = driver_with("scaler", list_workloads=list_workloads, drain=lambda *_: None)
    cluster = Cluster(simulate, driver)
    hosts = cluster.scale(2)
    for host in hosts:
        cluster.run(host)
    cluster.scale(1, drain_for=30)
    cluster.sim.run(600)
    assert len(answers) > lie
    assert cluster.hosts() == hosts


def test_short_of_idle_hosts_only_the_idle_one_goes(simulate):
    cluster = Cluster(simulate)
    hosts = cluster.scale(4)
    busy = [hosts[0], *hosts[2:]]
    for host in busy:
        cluster.run(host)
    plan = cluster.order(2)
    assert (plan.remove, plan.shortfall) == ([hosts[1].id], 1)
    assert (cluster.settle(), cluster.state.shortfall) == (busy, 1)
    assert [server.id for server in cluster.sim.servers()] == [host.parent for host in busy]


def test_a_server_that_vanishes_costs_no_other_node(simulate):
    cluster = Cluster(simulate)
    vanished, *others = cluster.scale(4)
    cluster.cloud.vanish(vanished.parent)
    cluster.sim.run(600)
    assert (cluster.hosts()[:3], len(cluster.hosts())) == (others, 4)
    assert cluster.sim.calls("delete server") == []
