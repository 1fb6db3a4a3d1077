"""The Kubernetes inventory, against a stand-in for the API server."""

import pytest

from nodeyard.config.errors import ConfigError
from nodeyard.sdk import Listing
from nodeyard.testing import VirtualClock
from tests.lab.kubernetes.provider import Provider
from tests.lab.kubernetes.stand_in import StandIn, page

NOTHING = Listing(ours=(), foreign=(), installation="i")


@pytest.fixture
def server(tmp_path):
    with StandIn(tmp_path) as stand_in:
        yield stand_in


def node(name, ready="True", taint=None):
    taints = [{"key": f"node.kubernetes.io/{taint}", "effect": "NoSchedule"}] if taint else []
    status = {"conditions": [{"type": "Ready", "status": ready}], "allocatable": {"pods": "999"}}
    return {"metadata": {"name": name, "uid": name}, "spec": {"taints": taints}, "status": status}


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ({"kind": "namespace", "cores": 1, "memory": "1GiB"}, "the label x makes namespaces"),
        ({"image": "a", "pod-spec": {"nodeName": "a"}}, "the label x cannot set `nodeName`"),
    ],
)
def test_a_label_that_cannot_be_given_a_host_is_refused(tmp_path, label, cause):
    options = {"namespace": "ci", "inventory": True}
    with pytest.raises(ConfigError, match=cause):
        Provider(tmp_path, {"driver": "kubernetes", "options": options, "labels": {"x": label}})


def test_a_host_in_trouble_is_closed_and_a_silent_one_is_dead(server):
    nodes = node("well"), node("full", taint="disk-pressure"), node("off", "Unknown", "unreachable")
    server.otherwise = {"/api/v1/nodes": page(*nodes), "/api/v1/pods": page()}
    provider = server.provider()
    provider.inventory.demands = dict
    assert [(host.alive, host.cordoned) for host in provider.hosts(NOTHING).values()] == [
        (True, False),
        (True, True),
        (False, False),
    ]


def test_the_pods_of_a_large_cluster_are_not_read_in_every_round(server):
    pod = {"metadata": {"uid": "u"}, "spec": {"containers": [], "nodeName": "a"}, "status": {}}
    server.otherwise = {"/api/v1/nodes": page(node("a")), "/api/v1/pods": page(*[pod] * 500)}
    provider = server.provider(clock=(clock := VirtualClock()))
    provider.inventory.demands = dict
    assert provider.hosts(NOTHING)["a"].usage == {"pods": 500}
    server.otherwise["/api/v1/pods"] = page(pod)
    assert provider.hosts(NOTHING)["a"].usage == {"pods": 500}
    clock.advance(2)
    assert provider.hosts(NOTHING)["a"].usage == {"pods": 1}
