"""What a label puts into a pod, and how a pod's troubles are reported."""

import json

import pytest

from nodeyard.sdk import NoCapacity, NotFound, Refusal, Rejected, State
from nodeyard_kubernetes import api, kubeconfig
from tests.lab.kubernetes.cluster import IMAGE, POD, SMALL, pod
from tests.support.processes import eventually


def test_every_option_reaches_the_pod(place, kubectl):
    # The kubelet would copy capacity to allocatable only at its next report.
    two = {"example.com/gpu": "2"}
    gpus = json.dumps({"status": {"capacity": two, "allocatable": two}})
    kubectl("patch", "node", "node-2", "--subresource=status", "-p", gpus)
    kubectl("-n", place.name, "create", "configmap", "notes", "--from-literal=note=mounted")
    text = "$(NODEYARD_NODE) $$ 'a'"
    toleration = {"key": "special", "operator": "Exists"}
    sidecar = {"name": "helper", "image": IMAGE, "imagePullPolicy": "Never"}
    label = POD | {
        "command": ["sh", "-c", 'echo "$1"; exec sleep 999', "sh", text],
        "cores": "250m",
        "max-cores": "unlimited",
        "memory": "0.1GiB",
        "max-memory": "1.5GiB",
        "resources": {"example.com/gpu": 1, "disk": "1MB"},
        "environment": {"A": text, "B": 1.1},
        "node-selector": {"kubernetes.io/hostname": "node-2"},
        "tolerations": [toleration],
        "image-pull-secrets": ["registry"],
        "volumes": {"/notes": {"configMap": {"name": "notes"}}},
        "metadata": {"labels": {"team": 7}, "annotations": {"note": "any text"}},
        "pod-spec": {
            "hostname": "named",
            "containers": [sidecar, {"name": "node", "workingDir": "/tmp"}],
        },
    }
    provider = place.provider(full=label)
    instance = provider.ready("full")

    script = 'echo "$A|$B|$NODEYARD_NODE|$(cat /notes/note)|$(hostname)|$PWD"; ls /var/run/secrets'
    status, printed, _ = provider.run(instance, "sh", "-c", script)
    assert printed.decode() == f"{text}|1.1|{instance.tags['nodeyard-node']}|mounted|named|/tmp\n"
    assert status == 1, "no service account's token is mounted"
    eventually(lambda: provider.launcher.console(instance) == f"{text}\n")

    made = kubectl.get("-n", place.name, "pod", instance.connection.details["pod"])
    assert (instance.id, instance.host) == (made["metadata"]["uid"], "node-2")
    assert instance.connection.address == made["status"]["podIP"]
    assert made["metadata"]["labels"]["team"] == "7"
    assert made["metadata"]["annotations"] == {
        "note": "any text",
        "karpenter.sh/do-not-disrupt": "true",
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "descheduler.alpha.kubernetes.io/prefer-no-eviction": "true",
    }
    assert toleration in made["spec"]["tolerations"]
    assert made["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    assert [each["name"] for each in made["spec"]["containers"]] == ["node", "helper"]
    both = {"example.com/gpu": "1", "ephemeral-storage": "1M"}
    assert made["spec"]["containers"][0]["resources"] == {
        "requests": both | {"cpu": "250m", "memory": "107374182"},
        "limits": both | {"memory": "1536Mi"},
    }
    assert instance.cost == {"cores": 0.25, "memory": 107374182, "example.com/gpu": 1, "disk": 1e6}


def test_an_image_whose_command_is_a_shell_stays_up(place):
    provider = place.provider(shell=POD | {"command": ["sh"]})
    assert provider.run(provider.ready("shell"), "sh", "-c", "sleep 0.5; echo up")[1] == b"up\n"


def test_failures_have_a_type_and_the_servers_words(place):
    secret = {"name": "A", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "a"}}}
    init = {"name": "setup", "image": IMAGE, "imagePullPolicy": "Never", "command": ["false"]}
    hog = {"command": ["dd", "if=/dev/zero", "of=/dev/null", "bs=200M"], "memory": "32MiB"}
    cases = {
        "absent": ({"image": "localhost/absent:1"}, Rejected, "ErrImageNeverPull: Container image"),
        "rooted": (
            {"pod-spec": {"securityContext": {"runAsNonRoot": True}}},
            Rejected,
            "image will run as root",
        ),
        "misnamed": ({"image": "Not/An:Image:"}, Rejected, "InvalidImageName"),
        "secretless": (
            {"pod-spec": {"containers": [{"name": "node", "env": [secret]}]}},
            Rejected,
            'secret "absent" not found',
        ),
        "unstartable": ({"command": ["no-such-program"]}, Rejected, "executable file not found"),
        "forced": (
            {"cores": 9999, "pod-spec": {"nodeName": "node-1"}},
            NoCapacity,
            "OutOfcpu: Pod was rejected",
        ),
        "hog": (hog, None, "ended with status 137 (OOMKilled)"),
        "failing": ({"command": "exit 3"}, None, "ended with status 3 (Error)"),
        "brief": ({"command": "true"}, None, "a node lasts only while its `command` runs"),
        "unprepared": (
            {"pod-spec": {"initContainers": [init]}},
            None,
            "container setup ended with status 1",
        ),
    }
    provider = place.provider(**{name: POD | label for name, (label, _, _) in cases.items()})
    instances = {name: provider.launch(name) for name in cases}
    for name, (_, kind, words) in cases.items():
        error = provider.failure(instances[name])
        assert words in str(error)
        assert isinstance(error, kind) if kind else not isinstance(error, Refusal), name


def test_a_pod_that_fits_nowhere_waits_with_the_schedulers_words(place):
    provider = place.provider(huge=POD | {"cores": 9999})
    waiting = provider.until(provider.launch("huge"), lambda found: found.error)
    assert (waiting.state, type(waiting.error)) == (State.STARTING, NoCapacity)
    assert "3 Insufficient cpu" in str(waiting.error)


def test_a_pod_is_handed_over_only_once_its_readiness_probe_passes(place):
    probe = {"exec": {"command": ["test", "-e", "/tmp/up"]}, "periodSeconds": 1}
    provider = place.provider(
        slow=POD | {"pod-spec": {"containers": [{"name": "node", "readinessProbe": probe}]}}
    )
    running = provider.until(provider.launch("slow"), lambda found: found.state is State.RUNNING)
    assert not provider.launcher.probe(running)
    provider.run(running, "touch", "/tmp/up")
    provider.until(running, provider.launcher.probe)


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ({"pod-spec": {"hostnam": "a"}}, 'unknown field "spec.hostnam"'),
        ({"metadata": {"labels": {"a": "b c"}}}, "metadata.labels: Invalid value"),
        ({"pod-spec": {"overhead": {"memory": "1GB"}}}, "quantities must match"),
    ],
)
def test_a_wrong_manifest_is_rejected_before_any_launch(place, label, words):
    provider = place.provider(wrong=POD | label)
    assert words in provider.snapshot().unpriced["wrong"]
    with pytest.raises(Rejected) as refusal:
        provider.launch("wrong")
    assert words in str(refusal.value)


def test_a_delete_spares_a_newer_pod_of_the_same_name(place, kubectl):
    provider = place.provider(huge=POD | {"cores": 9999})
    instance = provider.launch("huge")
    name = instance.connection.details["pod"]
    kubectl("-n", place.name, "delete", "pod", name)
    place.create(pod(name))
    with pytest.raises(NotFound):
        provider.deleter.delete(instance)
    assert "deletionTimestamp" not in kubectl.get("-n", place.name, "pod", name)["metadata"]


def test_a_name_that_is_taken_is_no_refusal(place):
    provider = place.provider(huge=POD | {"cores": 9999})
    spec = provider.spec("huge")
    provider.launcher.launch(spec)
    with pytest.raises(Exception, match="already exists") as error:
        provider.launcher.launch(spec)
    assert not isinstance(error.value, Refusal)


def test_a_listing_has_every_page(place, monkeypatch):
    monkeypatch.setattr(api, "PAGE_SIZE", 2)
    place.create(*(pod(f"p{n}", nodeSelector={"no": "where"}) for n in range(7)))
    foreign = place.provider(small=SMALL).listing().foreign
    assert sum(each.connection.type == "kubernetes-pod" for each in foreign) == 7


def test_inside_a_cluster_the_service_account_is_used(place, kubectl, tmp_path, monkeypatch):
    settings = kubectl.settings()
    (tmp_path / "token").write_text(settings["users"][0]["user"]["token"])
    (tmp_path / "ca.crt").write_text((kubectl.lab.directory / "cluster/ca.crt").read_text())
    host, port = settings["clusters"][0]["cluster"]["server"].removeprefix("https://").split(":")
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", port)
    monkeypatch.setenv("KUBECONFIG", "")
    monkeypatch.setenv("HOME", str(tmp_path))
    provider = place.provider({"kubeconfig": None}, small=SMALL)
    assert provider.run(provider.ready("small"), "echo", "inside") == (0, b"inside\n", b"")
