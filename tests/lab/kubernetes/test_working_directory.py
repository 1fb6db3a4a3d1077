"""Where a pod's commands and copies start."""

import pytest

from nodeyard.sdk import DriverError
from tests.lab.kubernetes.cluster import POD, pod

WORK = "/nodeyard-node/work"
APP = {"image": "localhost/busybox:app"}
NOT_ROOT = {"securityContext": {"runAsUser": 1000}}
READ_ONLY = {"securityContext": {"readOnlyRootFilesystem": True}}
BOTH = {"securityContext": NOT_ROOT["securityContext"] | READ_ONLY["securityContext"]}


def main(container):
    return {"pod-spec": {"containers": [{"name": "node"} | container]}}


def test_a_copied_project_leaves_the_containers_own_files_alone(place, yard, tmp_path):
    project = tmp_path / "project"
    for name in ("etc/hosts", "etc/passwd", "bin/tool"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("mine\n")
    yard.configure({"k8s": place.section({"pod": POD})})
    script = "grep -ls mine /etc/hosts /etc/passwd /bin/tool; ls -A; cat etc/hosts > result"
    copies = ("--copy-in", ".", "--copy-out", "result")
    done = yard.cli("run", "pod", *copies, "--", "sh", "-c", script, cwd=project)
    assert done.stdout.split() == ["bin", "etc"]
    assert (project / "result").read_text() == "mine\n"


def assert_works_in(provider, instance, directory):
    first = provider.run(instance, "sh", "-c", "pwd; ls -A; test -O . && echo kept > note")
    assert first == (0, f"{directory}\n".encode(), b"")
    assert provider.run(instance, "cat", "note") == (0, b"kept\n", b"")


@pytest.mark.parametrize("container", [{}, NOT_ROOT, READ_ONLY, BOTH])
def test_it_is_empty_lasting_and_the_users_own(place, container):
    provider = place.provider(plain=POD | main(container))
    assert_works_in(provider, provider.ready("plain"), WORK)


@pytest.mark.parametrize(
    ("label", "directory"),
    [(APP, "/tmp"), (main({"workingDir": "/etc"}), "/etc"), (main({"workingDir": "/"}), "/")],
)
def test_the_images_or_the_labels_choice_stands(place, label, directory):
    provider = place.provider(chosen=POD | label)
    assert provider.run(provider.ready("chosen"), "pwd")[1].decode() == f"{directory}\n"


def test_a_label_can_mount_its_own_volume_for_it(place):
    volumes = {"/nodeyard-node": {"emptyDir": {"medium": "Memory"}}}
    provider = place.provider(quick=POD | {"volumes": volumes})
    instance = provider.ready("quick")
    assert_works_in(provider, instance, WORK)
    assert provider.run(instance, "stat", "-fc", "%T", ".")[1] == b"tmpfs\n"


def without_the_volume(place, container, **spec):
    """Make a node's pod as release 0.1.0 did."""
    provider = place.provider(plain=POD)
    manifest = pod("old", {"name": "node"} | container, restartPolicy="Never", **spec)
    manifest["metadata"]["labels"] = provider.spec("plain").tags
    place.create(manifest)
    (instance,) = provider.listing().ours
    return provider, provider.until(instance, provider.launcher.probe)


@pytest.mark.parametrize(
    ("container", "directory"), [({}, WORK), (NOT_ROOT, "/tmp/old"), (BOTH, "/dev/shm/old")]
)
def test_a_pod_from_an_earlier_release_gets_one_too(place, container, directory):
    assert_works_in(*without_the_volume(place, container), directory)


def test_a_command_does_not_start_if_none_can_be_made(place):
    sealed = {"volumeMounts": [{"name": "shm", "mountPath": "/dev/shm", "readOnly": True}]}
    volumes = [{"name": "shm", "emptyDir": {}}]
    provider, instance = without_the_volume(place, READ_ONLY | sealed, volumes=volumes)
    with pytest.raises(DriverError, match=r"did not start the command: .* no working directory"):
        provider.run(instance, "true")
