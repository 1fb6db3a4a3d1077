"""Telling which host is which worker."""

import pytest

from tests.support.clusters import Cluster


def unjoined(simulate, count=1):
    """Return a cluster whose servers have an address and do not join, and those servers."""
    cluster = Cluster(simulate, options={"faults": {"never-joins": 1}})
    cluster.stranger = cluster.cloud.plant("host", address="10.0.0.99")
    cluster.order(count)
    cluster.sim.until(lambda: len(cluster.sim.nodes("in-use")) == count)
    return cluster, cluster.sim.servers()


def test_a_host_with_no_instance_id_is_matched_by_address(simulate):
    cluster, (server,) = unjoined(simulate)
    cluster.cloud.change(server.id, address="10.0.0.1")
    cluster.cloud.plant("host", address="10.0.0.1")
    earlier = cluster.cloud.plant("host", address="10.0.0.1", reachable=False)
    cluster.settle()
    assert cluster.scale(0) == [cluster.stranger, earlier]


@pytest.mark.parametrize(
    ("servers", "hosts", "doubt"),
    [
        (["10.0.0.1"], ["10.0.0.1", "10.0.0.1"], "it matches several hosts"),
        (["10.0.0.1", "10.0.0.1"], ["10.0.0.1"], "matches another node too"),
        (["10.0.0.99"], [], "may be another machine"),
        (["10.0.0.1"], ["192.0.2.1"], "which has work and matches no node"),
    ],
)
def test_a_doubtful_match_is_never_removed_or_replaced(simulate, servers, hosts, doubt):
    cluster, launched = unjoined(simulate, len(servers))
    for server, address in zip(launched, servers, strict=True):
        cluster.cloud.change(server.id, address=address)
    for address in hosts:
        host = cluster.cloud.plant("host", address=address)
        if "has work" in doubt:
            cluster.run(host)
    cluster.sim.run(60)
    cluster.sim.restart()
    cluster.order(0)
    cluster.sim.run(3600)
    assert cluster.sim.calls("cordon") == cluster.sim.calls("delete") == []
    assert doubt in cluster.sim.alarms()["cluster"]
