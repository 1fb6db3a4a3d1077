"""Cordoning, draining and forgetting, with a manager's least rights."""

import pytest

from nodeyard.sdk import DriverError, NotFound, Rejected
from tests.lab.kubernetes.cluster import budget, pod, thing
from tests.lab.kubernetes.scene import NEVER_STARTS, single
from tests.support.processes import eventually


def uids(scene):
    """Of the pods that nobody has told to go."""
    pods = {name: each["metadata"] for name, each in scene.listed().items()}
    return {name: each["uid"] for name, each in pods.items() if "deletionTimestamp" not in each}


def test_a_cordon_is_repeatable_and_a_newer_node_of_the_name_is_never_touched(scene, kubectl):
    def register():
        scene.create(thing("v1", "Node", "paper"))
        scene.look()
        return scene.hosts["paper"]

    def is_cordoned():
        return kubectl.get("node", "paper")["spec"].get("unschedulable", False)

    def assert_gone(host, workloads):
        for act in (
            lambda: scaler.set_cordon(host, True),
            lambda: scaler.drain(host, workloads),
            lambda: scaler.forget(host),
        ):
            with pytest.raises(NotFound):
                act()

    scaler, old = scene.scaler, register()
    scene.callback(kubectl, "delete", "node", "paper", "--ignore-not-found")
    for closed in (False, True, True, False):
        scaler.set_cordon(old, closed)
        assert is_cordoned() == closed
    scaler.forget(old)
    assert_gone(old, [])

    new = register()
    scene.create(pod("newer", nodeName="paper"))
    scene.callback(kubectl, "-n", scene.name, "delete", "pod", "newer", "--force")
    assert_gone(old, [scene.look()["newer"]])
    assert (is_cordoned(), list(uids(scene))) == (False, ["newer"])
    scaler.set_cordon(new, True)
    with pytest.raises(NotFound):
        scaler.set_cordon(old, False)
    assert is_cordoned()


def test_a_drain_evicts_only_what_it_is_given_and_what_budgets_allow(scene, kubectl):
    apps = ("free", "other", "tight", "twice", "with-others")
    scene.create(*(single(name, None, nodeName="node-2") for name in apps))
    scene.await_pods("Ready", len(apps))
    scene.protect(
        budget("tight", "tight", minAvailable=1),
        *(budget(name, "twice", maxUnavailable=1) for name in ("one", "two")),
    )
    work, before, host = scene.look(), uids(scene), scene.hosts["node-2"]

    def drain(*names):
        with scene.scaler.driver.call():
            scene.scaler.drain(host, [work[f"{name}-0"] for name in names])

    def evicted():
        return {name for name, _ in before.items() - uids(scene).items()}

    drain("tight", "free")
    assert evicted() == {"free-0"}
    with pytest.raises(Rejected, match="twice-0 has several disruption budgets"):
        drain("twice")
    with pytest.raises(DriverError, match="twice-0 has several") as partly:
        drain("twice", "with-others")
    assert not isinstance(partly.value, Rejected)
    assert evicted() == {"free-0", "with-others-0"}

    successor = eventually(lambda: uids(scene).get("free-0"))
    drain("free")
    assert uids(scene)["free-0"] == successor, "it has the name and the host, but is another pod"


def test_a_pod_whose_namespace_is_going_does_not_fail_a_drain(scene, kubectl, place):
    place.create(pod("last", NEVER_STARTS, nodeName="node-2"))
    (last,) = (each for each in scene.scaler.list_workloads() if each.id == f"{place.name}/last")
    scene.look()
    kubectl("delete", "namespace", "--wait=false", place.name)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "last"}}
    path = f"/api/v1/namespaces/{place.name}/pods/last/eviction?dryRun=All"
    eventually(
        lambda: kubectl.attempt("create", "--raw", path, "-f-", manifest=eviction).returncode
    )
    scene.scaler.drain(scene.hosts["node-2"], [last])


def test_without_the_rights_work_is_unknown_and_nothing_is_taken_for_gone(scene, kubectl):
    account = f"--serviceaccount={scene.name}:default"
    kubectl("create", "clusterrole", scene.name, "--verb=get,list", "--resource=nodes,pods")
    kubectl("create", "clusterrolebinding", scene.name, f"--clusterrole={scene.name}", account)
    scene.callback(kubectl, "delete", "clusterrole,clusterrolebinding", scene.name)
    scene.create(pod("stays", NEVER_STARTS, nodeName="node-2"))
    workload, host = scene.look()["stays"], scene.hosts["node-2"]
    token = kubectl("-n", scene.name, "create", "token", "default").strip()
    modest = kubectl.write_kubeconfig(scene.directory / "modest", {"token": token})
    scaler = scene.provider({"kubeconfig": str(modest)}).scaler

    survey = scaler.survey()
    assert 'cannot list resource "poddisruptionbudgets"' in survey.failure
    assert survey.workloads_on(host.id) is None
    with pytest.raises(Rejected, match='cannot patch resource "nodes"'):
        scaler.set_cordon(host, True)
    with pytest.raises(Rejected, match=r'stays cannot be evicted: .* "pods/eviction"'):
        scaler.drain(host, [workload])
