"""A pod whose host has died."""

from nodeyard.sdk import State


def test_it_is_unknown_and_then_deleting_but_never_taken_for_gone(stranded, place, kubectl):
    provider, instance = stranded
    unknown = provider.until(instance, lambda found: found.state is not State.RUNNING, 120)
    words = "host node-4 is not ready: Kubelet stopped posting node status."
    assert (unknown.state, str(unknown.error)) == (State.UNKNOWN, words)
    assert list(provider.driver.alarms()) == [words]

    # Without the right to read Nodes, the pod's own conditions tell.
    namespace = provider.driver.options.namespace
    account = f"--serviceaccount={namespace}:default"
    kubectl("-n", namespace, "create", "rolebinding", "view", "--clusterrole=view", account)
    token = kubectl("-n", namespace, "create", "token", "default").strip()
    modest = kubectl.write_kubeconfig(place.directory / "modest", {"token": token})
    (seen,) = place.provider({"kubeconfig": str(modest), "namespace": namespace}).listing().foreign
    assert seen.state is State.UNKNOWN

    provider.deleter.delete(unknown)
    assert provider.find(instance).state is State.DELETING


def test_a_silent_host_evicts_only_a_pod_whose_label_asks_for_that(host, place, kubectl):
    keys = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
    hasty = [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1}
        for key in keys
    ]
    provider = place.provider(plain=host.label, hasty=host.label | {"tolerations": hasty})
    kept, evicted = provider.ready("plain"), provider.ready("hasty")
    host.stop()
    provider.until(evicted, lambda found: found.state is State.FAILED, 120)
    assert provider.find(kept).state is State.UNKNOWN
    # The cluster gives five minutes to a pod that does not say, which is too long to wait for.
    spec = kubectl.get("-n", place.name, "pod", kept.connection.details["pod"])["spec"]
    patience = {each["key"]: each.get("tolerationSeconds") for each in spec["tolerations"]}
    assert patience == dict.fromkeys(keys)
