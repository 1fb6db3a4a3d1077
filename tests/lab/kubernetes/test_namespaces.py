"""Whole namespaces: what their holders can do, and what they cannot."""

import time

import pytest

from nodeyard.sdk import Owner, State, Unsupported
from tests.lab.kubernetes.cluster import NAMESPACE, Kubectl, Place, pod
from tests.support.processes import eventually

CREATE = ("create", "-f", "-")


def hold(place, **label):
    provider = place.provider(sandbox=NAMESPACE | label)
    instance = provider.ready("sandbox")
    place.callback(provider.deleter.remove, Owner.of(instance.tags), [instance])
    kubeconfig = place.directory / "holder"
    kubeconfig.write_text(provider.launcher.credential(instance, 600).content)
    return provider, instance, Kubectl(place.kubectl.lab, kubeconfig)


@pytest.fixture(scope="module")
def held(kubectl, tmp_path_factory):
    with Place(kubectl, tmp_path_factory.mktemp("namespace")) as place:
        yield hold(place, quota={"pods": 3, "secrets": "unlimited"})


def test_the_holder_works_within_the_labels_bounds(held):
    _, _, holder = held
    hard = holder.get("quota", "nodeyard")["status"]["hard"]
    assert (hard["pods"], hard["limits.cpu"], hard["requests.memory"]) == ("3", "1", "256Mi")
    assert "secrets" not in hard
    holder(*CREATE, manifest=pod("plain"))
    assert holder.get("pod", "plain")["spec"]["containers"][0]["resources"]["limits"] == {
        "cpu": "250m",
        "memory": "64Mi",
    }
    large = pod("large", {"resources": {"limits": {"cpu": "1"}}})
    assert "exceeded quota: nodeyard," in holder.refusal(*CREATE, manifest=large)


@pytest.mark.parametrize(
    "arguments",
    [
        "delete quota nodeyard",
        "delete limitrange nodeyard",
        "delete rolebinding nodeyard-holder",
        "create rolebinding more --clusterrole=admin --user=someone",
        "label namespace {name} nodeyard-node-",
        "label namespace {name} --overwrite pod-security.kubernetes.io/enforce=privileged",
        "create namespace another",
        "get pods -n default",
        "get nodes",
        "create service nodeport open --tcp=80",
    ],
)
def test_the_holder_cannot_lift_its_bounds_or_change_our_tags(held, arguments):
    _, instance, holder = held
    words = arguments.format(name=instance.connection.details["namespace"]).split()
    assert "is forbidden" in holder.refusal(*words)


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (pod("a", hostPID=True), "violates PodSecurity"),
        (pod("a", volumes=[{"name": "a", "hostPath": {"path": "/tmp"}}]), "violates PodSecurity"),
        (pod("a", priorityClassName="system-node-critical"), "exceeded quota: nodeyard-priority"),
    ],
)
def test_the_holders_pods_cannot_reach_the_host_or_push_others_out(held, manifest, words):
    assert words in held[2].refusal(*CREATE, "--dry-run=server", manifest=manifest)


def test_tags_on_the_holders_own_pods_mean_nothing(held):
    provider, instance, holder = held
    forged = pod("forged")
    forged["metadata"]["labels"] = dict(provider.spec("sandbox").tags)
    holder(*CREATE, manifest=forged)
    assert [each.id for each in provider.listing().ours] == [instance.id]


@pytest.mark.parametrize(("asked", "granted"), [(5, 600), (7200, 7200)])
def test_a_credential_lasts_as_asked_or_as_long_as_the_server_insists(held, asked, granted):
    provider, instance, _ = held
    before = time.time()
    credential = provider.launcher.credential(instance, asked)
    assert before - 1 <= credential.expires_at - granted <= time.time()
    assert not any(secret in credential.content for secret in provider.concealed)


def test_a_namespace_has_no_commands_and_no_console(held):
    provider, instance, _ = held
    with pytest.raises(Unsupported, match="use its credential"):
        provider.run(instance, "true")
    with pytest.raises(Unsupported, match="no console"):
        provider.launcher.console(instance)


def test_a_namespace_is_still_listed_after_its_label_has_left_the_config(held, place):
    _, instance, _ = held
    assert instance.id in {each.id for each in place.provider().listing().foreign}


def test_a_delete_ends_the_holders_rights_and_its_stubborn_pods(place):
    provider, instance, holder = hold(place)
    stubborn = pod("stubborn", {"command": ["sleep", "9999"]}, terminationGracePeriodSeconds=9999)
    holder(*CREATE, manifest=stubborn)
    holder("wait", "--for=condition=Ready", "pod/stubborn")
    provider.deleter.delete(instance)
    assert provider.find(instance).state is State.DELETING
    name = instance.connection.details["namespace"]
    assert place.kubectl.names("-n", name, "rolebindings") == []
    eventually(lambda: holder.attempt("get", "pods").returncode)
    eventually(lambda: not place.kubectl.names("-n", name, "pods"))


def test_a_role_that_is_not_there_stops_its_label(place):
    unpriced = place.provider(sandbox=NAMESPACE | {"role": "edti"}).snapshot().unpriced
    assert '"edti" not found' in unpriced["sandbox"]
