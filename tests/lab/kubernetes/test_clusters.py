"""A real server resizes the real cluster, with a manager's least rights."""

import subprocess
from contextlib import contextmanager

import pytest

from nodeyard.testing import Server
from tests.lab.kubernetes.cluster import budget, controller, pod
from tests.lab.kubernetes.kubelets import kubelets_of
from tests.lab.kubernetes.scene import NEVER_STARTS, single
from tests.support.processes import PATIENCE, eventually

OWN = ["node-1", "node-2", "node-3"]
STRANDED = "node-4"


@pytest.fixture(autouse=True)
def cordons(kubectl, tmp_path):
    """Tell which Nodes have been cordoned, however briefly. None of the lab's own may be."""
    log = tmp_path / "watch"
    shape = '-o=jsonpath={.metadata.name} {.spec.unschedulable}{"\\n"}'

    def cordoned():
        return {line.split()[0] for line in log.read_text().splitlines() if "true" in line}

    def identities():
        return [each["metadata"]["uid"] for each in kubectl.get("nodes", *OWN)["items"]]

    before = identities()
    with log.open("w") as output:
        watch = subprocess.Popen(kubectl.argv("get", "nodes", "--watch", shape), stdout=output)
    try:
        eventually(lambda: STRANDED in cordoned())
        yield lambda: cordoned() - {STRANDED}
        assert watch.poll() is None, "it watched to the end"
    finally:
        watch.kill()
        watch.wait()
    assert cordoned().isdisjoint(OWN)
    assert identities() == before


@contextmanager
def serving(scene, **cluster):
    config = {
        "providers": {
            "k8s": scene.manager(),
            "machines": {"driver": "kubelets", "labels": {"worker": {}}},
        },
        "clusters": {"ci": {"manager": "k8s", "label": "worker", "cordon-pause": "1s"} | cluster},
    }
    try:
        with Server(config, drivers={"kubelets": kubelets_of(scene.kubectl.lab)}) as server:
            yield server.client
    finally:
        for name in workers(scene):  # after a failure
            scene.kubectl("delete", "node", name)


def workers(scene):
    return sorted(set(scene.kubectl.names("nodes")) - {*OWN, STRANDED})


def kubelets(scene):
    """The names of those that the lab runs, apart from its own."""
    return sorted(
        {path.stem for path in scene.kubectl.lab.directory.glob("cluster/node-*.pid")} - set(OWN)
    )


def settled(client):
    cluster = client.get_cluster("ci", wait=PATIENCE)
    assert not cluster.changing
    return cluster


def named(operator, *hosts):
    return {
        "matchExpressions": [
            {"key": "kubernetes.io/hostname", "operator": operator, "values": hosts}
        ]
    }


def preferably_on(host):
    wish = {"weight": 100, "preference": named("In", host)}
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}


def on_a_worker():
    terms = {"nodeSelectorTerms": [named("NotIn", *OWN, STRANDED)]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}


def places(scene, app):
    """Of the unfinished pods. The record of one that has ended can outlast its host."""
    pods = (each for name, each in scene.listed().items() if name.startswith(app))
    pods = (each for each in pods if each["status"]["phase"] not in ("Succeeded", "Failed"))
    return {each["metadata"]["uid"]: each["spec"].get("nodeName") for each in pods}


def test_a_cluster_grows_and_shrinks_around_its_work(scene, kubectl, cordons):
    with serving(scene) as client:
        assert client.scale_cluster("ci", 4).add == 4
        assert settled(client).workers == 4
        busy, protected, movable, empty = everyone = workers(scene)
        assert kubelets(scene) == everyone
        assert {each.name for each in settled(client).hosts if each.node} == set(everyone)

        # The second to move must wait for the first, so the drain meets a budget on its way.
        scene.create(
            pod("busy", nodeName=busy),
            controller("Deployment", "protected", affinity=preferably_on(protected)),
            controller("Deployment", "web", replicas=2, affinity=preferably_on(movable)),
            controller("DaemonSet", "daemon", NEVER_STARTS, affinity=on_a_worker()),
            pod("done", {"command": ["true"]}, nodeName=empty, restartPolicy="Never"),
        )
        kubectl("-n", scene.name, "wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/done")
        scene.await_pods("Ready", 4)
        scene.protect(
            budget("all", "protected", minAvailable=1), budget("one", "web", minAvailable=1)
        )
        survivors = places(scene, "busy") | places(scene, "protected")
        assert list(places(scene, "web").values()) == [movable, movable]
        assert empty in places(scene, "daemon").values()

        plan = client.scale_cluster("ci", 0)
        assert (list(plan.remove), plan.shortfall) == ([empty], 3)
        assert settled(client).shortfall == 3
        assert workers(scene) == kubelets(scene) == [busy, protected, movable]

        plan = client.scale_cluster("ci", 0, drain=True)
        assert (list(plan.remove), plan.shortfall) == ([movable], 2)
        reasons = {each.name: each.reason for each in plan.hosts}
        assert "bare pod" in reasons[busy]
        assert "disruption budget all" in reasons[protected]
        assert settled(client).shortfall == 2
        assert workers(scene) == kubelets(scene) == [busy, protected]
        scene.await_pods("Ready", 4)
        assert [host != movable for host in places(scene, "web").values()] == [True, True]
        assert places(scene, "busy") | places(scene, "protected") == survivors
        for survivor in ("busy", "deployment/protected"):
            assert kubectl("-n", scene.name, "exec", survivor, "--", "echo", "alive") == "alive\n"
        assert cordons() == {empty, movable}

        kubectl("-n", scene.name, "delete", "deployments,pods", "--all", "--wait=false")
        eventually(lambda: not client.get_cluster("ci").workers)
        settled(client)
        assert workers(scene) == kubelets(scene) == []


def test_autoscaling_grows_for_a_pod_that_waits_and_shrinks_after_it(scene, kubectl):
    with serving(scene, autoscale=True, **{"idle-time": "1s", "max-size": 2}) as client:
        scene.create(pod("waiting", affinity=on_a_worker()))
        scene.await_pods("Ready", 1)
        assert (settled(client).size, len(kubelets(scene))) == (1, 1)
        assert list(places(scene, "waiting").values()) == kubelets(scene)

        kubectl("-n", scene.name, "delete", "pod", "waiting")
        eventually(lambda: not client.get_cluster("ci").size)
        settled(client)
        assert workers(scene) == kubelets(scene) == []


def test_a_cluster_with_no_label_gives_advice_and_changes_nothing(scene, yard, cordons):
    def is_quiet():
        """Earlier tests' pods take a while to go."""
        survey = scene.scaler.survey()
        own = (key for key, host in survey.hosts.items() if host.name in OWN)
        jobs = (job for key in own for job in survey.workloads_on(key))
        return sorted(job.id for job in jobs) == [f"{scene.name}/bare", f"{scene.name}/web-0"]

    web = single("web", affinity=preferably_on("node-2"))
    scene.create(pod("bare", NEVER_STARTS, nodeName="node-1"), web)
    yard.configure({"k8s": scene.manager()}, clusters={"ci": {"manager": "k8s"}}).start()
    eventually(is_quiet)
    before = places(scene, "")

    advice = yard.json("cluster", "scale", "ci", "0", "--dry-run")
    assert (advice["remove"], advice["shortfall"]) == (["node-3"], 3)
    advice = yard.json("cluster", "scale", "ci", "2", "--drain", "--dry-run")
    assert (advice["remove"], advice["shortfall"]) == (["node-3", "node-2"], 0)
    reasons = {each["name"]: each["reason"] for each in advice["hosts"]}
    assert "bare cannot move" in reasons["node-1"]
    assert "its work can move" in reasons["node-2"]
    done = yard.cli("cluster", "scale", "ci", "0", "--drain")
    assert "To remove: 2. Shortfall: 2." in done.stdout
    assert "nothing is changed" in done.stderr
    assert [each.state for each in yard.client.providers()] == ["ok"]
    assert (cordons(), places(scene, "")) == (set(), before)
