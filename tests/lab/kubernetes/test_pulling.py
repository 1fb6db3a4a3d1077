"""Real kubelets that pull from a registry in trouble."""

from nodeyard.sdk import Rejected, State
from tests.lab.kubernetes.registry import Registry
from tests.support.processes import PATIENCE, eventually


def test_a_lease_outlasts_an_outage_of_the_registry(place, kubectl, yard):
    with Registry(kubectl.lab, app=503) as registry:
        section = place.section({"app": registry.label("app")}, **{"launch-retries": 0})
        client = yard.configure({"k8s": section}).start().client
        lease = client.create_lease({"app": 1})

        def waiting():
            return [each for each in client.nodes() if "503 Service" in (each.reason or "")]

        # Each further failure would double the kubelet's pause, so the outage ends here.
        (node,) = eventually(waiting)
        registry.statuses["app"] = 200
        lease = client.get_lease(lease.id, wait=PATIENCE)
    assert lease.state == "active", lease.reason
    assert yard.cli("node", "exec", node.id, "--", "echo", "pulled").stdout == "pulled\n"


def test_a_registrys_refusal_fails_a_pod_and_its_outage_does_not(place, kubectl):
    with Registry(kubectl.lab, private=401, forbidden=403, busy=429) as registry:
        labels = {name: registry.label(name) for name in ("absent", *registry.statuses)}
        labels["down"] = labels["absent"] | {"image": "localhost:1/a:1"}
        provider = place.provider(**labels)
        pods = {name: provider.launch(name) for name in labels}
        for name, words in {"absent": "not found", "private": "401", "forbidden": "403"}.items():
            error = provider.failure(pods[name])
            assert isinstance(error, Rejected)
            assert f": {words}" in str(error)
            assert labels[name]["image"] in str(error)
        for name, words in {"busy": "429 Too Many", "down": "connection refused"}.items():
            found = provider.until(pods[name], lambda found: found.error)
            assert (found.state, words in str(found.error)) == (State.STARTING, True), found.error
