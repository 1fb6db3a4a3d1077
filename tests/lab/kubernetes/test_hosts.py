"""The inventory, call by call, with the least rights that the docs give."""

from dataclasses import replace

import pytest

from nodeyard.sdk import NoCapacity, Rejected, State
from tests.lab.kubernetes.cluster import POD, SMALL, controller, least_rights, pod, thing
from tests.support.processes import eventually

HOSTNAME = "kubernetes.io/hostname"
MIB = 1 << 20


def on_any_of(*names):
    terms = [
        {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [name]}]}
        for name in names
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"pod-spec": {"affinity": {"nodeAffinity": required}}}


def asking(cores):
    return {"resources": {"requests": {"cpu": cores}}}


def test_a_host_has_its_topology_and_only_others_use(place, kubectl):
    # It has no kubelet, so no other test's pods are on it.
    topology = {"topology.kubernetes.io/zone": "z1", "shelf": "r7", HOSTNAME: "paper"}
    paper = thing("v1", "Node", "paper", taints=[{"key": "own", "effect": "NoSchedule"}])
    paper["metadata"]["labels"] = topology
    paper["status"] = {"capacity": {"cpu": "4", "memory": "1Gi", "pods": "10"}}
    kubectl("create", "-f", "-", manifest=paper)
    place.callback(kubectl, "delete", "node", "paper")
    place.callback(kubectl, "-n", place.name, "delete", "daemonsets,pods", "--all", "--force")
    anywhere = {"tolerations": [{"operator": "Exists"}]}
    defaults = [{"type": "Container", "defaultRequest": {"memory": "16Mi"}}]
    place.create(thing("v1", "LimitRange", "usual", limits=defaults))
    provider = place.provider(
        place.placing() | {"rack-label": "shelf"},
        plain=POD,
        bold=SMALL | anywhere,
        picky=SMALL | anywhere | on_any_of("node-1"),
    )
    before = provider.listing()
    ours = provider.launch("bold", "paper")
    provider.until(ours, lambda found: found.host == "paper")
    place.create(
        pod("theirs", asking("500m"), nodeName="paper", **anywhere),
        controller("DaemonSet", "agent", asking("1"), nodeSelector={"shelf": "r7"}, **anywhere),
    )
    eventually(
        lambda: len(kubectl.names("pods", "-A", "--field-selector=spec.nodeName=paper")) == 3
    )

    host = provider.hosts(before)["paper"]
    assert (host.zone, host.rack, host.labels, host.alive) == ("z1", "r7", {"bold"}, False)
    assert host.attributes == topology
    assert host.capacity == {"cores": 3, "memory": 1008 * MIB, "pods": 9}
    assert host.overcommit == {"cores": 1, "memory": 1, "pods": 1}
    assert host.usage == {"cores": 0.5, "memory": 16 * MIB, "pods": 1}
    leaked = replace(before, foreign=(ours,))
    assert provider.hosts(leaked)["paper"].usage["pods"] == 2, "it is not on the books"
    assert provider.inventory.demands()["plain"] == {"memory": 16 * MIB, "pods": 1}
    assert provider.find(ours).state is State.UNKNOWN, "although it has never started"


def test_a_pod_goes_to_its_host_if_the_scheduler_agrees(place):
    provider = place.provider(place.placing(), picky=SMALL | on_any_of("node-1", "node-3"))
    launched = {name: provider.launch("picky", name) for name in ("node-1", "node-2", "node-3")}
    for name in ("node-1", "node-3"):
        assert provider.until(launched[name], lambda found: found.host).host == name
    refused = provider.until(launched["node-2"], lambda found: found.error)
    assert (refused.host, type(refused.error)) == (None, NoCapacity)


def test_a_lack_of_rights_is_named(place):
    options = {"kubeconfig": least_rights(place, "pods"), "inventory": True}
    with pytest.raises(Rejected, match=r"`inventory` needs to list.*nodes is forbidden"):
        place.provider(options, small=SMALL).hosts()
