"""What a manager sees of Nodes and pods, beside what the server and the scheduler do with them."""

import json

from nodeyard_kubernetes import api
from tests.lab.kubernetes.cluster import budget, controller, pod, thing
from tests.lab.kubernetes.scene import NEVER_STARTS, has, single
from tests.support.processes import eventually

HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
UNDISTURBED = "karpenter.sh/do-not-disrupt"
MIB = 1 << 20
UNREADY = {"readinessProbe": {"exec": {"command": ["false"]}}}


def volume(**source):
    return {"volumes": [{"name": "data"} | source]}


def test_hosts_are_nodes(scene, kubectl, monkeypatch):
    monkeypatch.setattr(api, "PAGE_SIZE", 2)
    addresses = [("InternalIP", "10.0.0.7"), ("Hostname", "paper"), ("ExternalIP", "2001:db8::7")]
    status = {
        "addresses": [{"type": kind, "address": address} for kind, address in addresses],
        "capacity": {"cpu": "4", "memory": "2Gi"},
        "allocatable": {"cpu": "3500m", "memory": "1024Ki", "pods": "9", "example.com/gpu": "2"},
    }
    paper = thing("v1", "Node", "paper", providerID="aws:///zone-a/i-07", unschedulable=True)
    scene.create(paper | {"status": status})
    scene.callback(kubectl, "delete", "node", "paper")
    scene.look()

    host, real = scene.hosts["paper"], scene.hosts["node-1"]
    assert (host.instance_id, host.addresses) == ("i-07", ("10.0.0.7", "2001:db8::7"))
    assert host.capacity == {"cores": 3.5, "memory": MIB, "pods": 9, "example.com/gpu": 2}
    assert (host.alive, host.cordoned) == (False, True)
    assert (real.alive, real.cordoned) == (True, False)
    assert (real.instance_id, real.addresses) == (None, ("10.244.0.1",))
    uids = {name: each["metadata"]["uid"] for name, each in scene.listed("nodes").items()}
    assert {name: each.id for name, each in scene.hosts.items()} == uids


def test_what_counts_as_work(scene, kubectl, monkeypatch):
    def asking(**requests):
        return {"resources": {"requests": requests}}

    static = kubectl.lab.directory / "cluster/node-1/manifests/static.json"
    manifest = pod("static")
    manifest["metadata"]["namespace"] = scene.name
    static.write_text(json.dumps(manifest))
    scene.callback(static.unlink)
    lingering = {"command": ["sh", "-c", "until [ -e /tmp/go ]; do sleep 0.2; done"]}
    scene.create(
        controller("DaemonSet", "daemon", NEVER_STARTS, nodeSelector={HOSTNAME: "node-1"}),
        controller("DaemonSet", "huge", asking(cpu="9999"), nodeSelector={HOSTNAME: "node-1"}),
        pod("plain", asking(cpu="10m", memory="8Mi", **{"ephemeral-storage": "1Mi"})),
        pod("done", {"command": ["true"]}, restartPolicy="Never"),
        pod("failed", {"command": ["false"]}, restartPolicy="Never"),
        pod("absurd", asking(memory="8Ei")),
        pod("gated", schedulingGates=[{"name": "example.com/wait"}]),
        pod("unseen", schedulerName="absent"),
        pod("nominee", schedulerName="absent"),
        pod("leaving", lingering, terminationGracePeriodSeconds=999),
    )
    nomination = json.dumps({"status": {"nominatedNodeName": "node-2"}})
    kubectl("-n", scene.name, "patch", "pod", "nominee", "--subresource=status", "-p", nomination)

    def settled():
        pods = scene.listed()
        phases = [pods[name]["status"]["phase"] for name in ("done", "failed", "leaving")]
        refused = sum(has(each, "PodScheduled", "False") for each in pods.values())
        return (phases, refused, len(pods)) == (["Succeeded", "Failed", "Running"], 3, 11)

    eventually(settled)
    kubectl("-n", scene.name, "delete", "pod", "leaving", "--wait=false")
    scene.callback(kubectl.attempt, "-n", scene.name, "exec", "leaving", "--", "touch", "/tmp/go")
    monkeypatch.setattr(api, "PAGE_SIZE", 3)
    work = scene.look()

    jobs = {name for name, each in work.items() if not each.ignorable}
    assert jobs == {"plain", "absurd", "nominee", "leaving"}
    assert {name.split("-")[0] for name in work.keys() - jobs} == {"daemon", "huge", "static"}
    assert scene.waiting & scene.listed().keys() == {"absurd"}
    assert work["nominee"].host == scene.hosts["node-2"].id
    assert work["leaving"].host
    assert not work["leaving"].pinned, "it is going anyway"
    assert work["plain"].cost == {"pods": 1, "cores": 0.01, "memory": 8 * MIB, "disk": MIB}
    assert work["plain"].cost.keys() <= scene.hosts["node-1"].capacity.keys()


def test_what_cannot_move_says_why(scene, kubectl):
    def claimed(name, **source):
        """A claim, and the PersistentVolume that is kept for it."""
        common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["node-2"]}]}
        source |= {
            "capacity": {"storage": "1Mi"},
            "claimRef": {"namespace": scene.name, "name": name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        }
        own = f"{scene.name}-{name}"
        scene.create(thing("v1", "PersistentVolume", own, **common, **source))
        scene.callback(kubectl, "delete", "pv", own, "--wait=false")
        # A claim that comes sooner is bound only at the controller's next round.
        eventually(lambda: kubectl.get("pv", own)["status"]["phase"] == "Available")
        asked = {"requests": {"storage": "1Mi"}}
        scene.create(thing("v1", "PersistentVolumeClaim", name, resources=asked, **common))
        return volume(persistentVolumeClaim={"claimName": name})

    def runner(name, **metadata):
        owner = {"apiVersion": "example.com/v1", "kind": "Run", "name": "a", "uid": "1"}
        manifest = pod(name, NEVER_STARTS)
        manifest["metadata"] |= metadata | {"ownerReferences": [owner | {"controller": True}]}
        return manifest

    bare = pod("bare", NEVER_STARTS)
    bare["metadata"]["annotations"] = {SAFE: "true"}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    ephemeral = volume(ephemeral={"volumeClaimTemplate": {"spec": claim}})
    scene.create(
        bare,
        runner("runner"),
        runner("safe-runner", annotations={SAFE: "true"}),
        single("plain"),
        single("nailed", nodeName="node-1"),
        single("tolerant", tolerations=[{"operator": "Exists"}], nodeSelector={HOSTNAME: "node-1"}),
        single("memory", **volume(emptyDir={"medium": "Memory"})),
        single("scratch", **volume(emptyDir={})),
        single("safe-scratch", annotations={SAFE: "true"}, **volume(emptyDir={})),
        single("path", **volume(hostPath={"path": "/absent"})),
        single("ephemeral", nodeName="node-1", **ephemeral),
        single("unwilling", annotations={SAFE: "false"}),
        single("undisturbed", annotations={SAFE: "true", UNDISTURBED: "true"}),
        single("local", annotations={SAFE: "true"}, **claimed("local", local={"path": "/absent"})),
        single("remote", **claimed("remote", csi={"driver": "example.com", "volumeHandle": "a"})),
    )
    eventually(lambda: sum(bool(each.host) for each in scene.look().values()) == 15)
    work = scene.look()
    assert {name: each.pinned for name, each in work.items() if each.pinned} == {
        "bare": "it is a bare pod, which nothing would replace",
        "runner": "its controller, of kind Run, is not known to replace it",
        "nailed-0": "its template names this Node, so its replacement would come straight back",
        "tolerant-0": "it tolerates a cordon, so its replacement could come straight back",
        "scratch-0": "it has local data in the emptyDir volume data",
        "path-0": "it has local data in the hostPath volume data",
        "ephemeral-0": "it has local data in the ephemeral volume data",
        "unwilling-0": f"it asks not to be evicted ({SAFE})",
        "undisturbed-0": f"it asks not to be evicted ({UNDISTURBED})",
        "local-0": "it has local data in the claim local",
    }
    assert scene.names(work["remote-0"].allowed_hosts) == {"node-2"}


def test_a_budget_pins_just_the_pods_that_the_server_would_not_evict(scene, kubectl):
    def refused(name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{scene.name}/pods/{name}/eviction?dryRun=All"
        return kubectl.attempt("create", "--raw", path, "-f", "-", manifest=eviction).returncode

    def pinned(*budgets):
        scene.protect(*budgets)
        work = scene.look()
        assert {name for name in work if refused(name)} == {n for n in work if work[n].pinned}
        return {name: each.pinned for name, each in work.items() if each.pinned}

    by_expression = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["twice"]}]}
    scene.create(
        *(single(name, None) for name in ("tight", "loose", "twice")),
        *(single(name, UNREADY) for name in ("sick", "spare")),
        single("unstarted"),
    )
    eventually(lambda: sum(e["status"]["phase"] == "Running" for e in scene.listed().values()) == 5)
    scene.await_pods("Ready", 3)
    assert pinned(
        *(budget(name, name, minAvailable=1) for name in ("tight", "sick", "unstarted")),
        budget("spare", "spare", minAvailable=1, unhealthyPodEvictionPolicy="AlwaysAllow"),
        budget("loose", "loose", maxUnavailable=1),
        budget("one", "twice", maxUnavailable=1),
        budget("other", "twice", maxUnavailable=1, selector=by_expression),
        budget("nobody", "", minAvailable=9, selector=None),
    ) == {
        "tight-0": "its disruption budget tight allows no eviction now",
        "sick-0": "its disruption budget sick allows no eviction now",
        "twice-0": "it has several disruption budgets (one, other), "
        "and Kubernetes evicts no such pod",
    }
    kubectl("-n", scene.name, "delete", "pdb", "--all", "--wait=false")
    everybody = budget("everybody", "", minAvailable=3, selector={})
    assert pinned(everybody).keys() == {"tight-0", "loose-0", "twice-0"}


def test_allowed_hosts_are_where_the_scheduler_puts_pods(scene, kubectl):
    def affinity(*terms):
        return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}

    def where(key, operator, *values, part="matchExpressions"):
        return {part: [{"key": key, "operator": operator, "values": values}]}

    def tolerating(**toleration):
        return {"nodeSelector": {"rank": "30"}, "tolerations": [toleration]}

    kubectl("label", "node", "node-2", "rank=4")
    kubectl("label", "node", "node-3", "rank=30")
    scene.callback(kubectl, "label", "node", "node-2", "node-3", "rank-")
    kubectl("taint", "node", "node-3", "own=ops:NoSchedule")
    kubectl("taint", "node", "node-2", "own=ops:PreferNoSchedule")
    scene.callback(kubectl, "taint", "node", "node-2", "node-3", "own-")
    any_taint = {"tolerations": [{"operator": "Exists"}]}
    cases = {
        "plain": ({}, "12"),
        "twin": ({}, "12"),
        "selector": ({"nodeSelector": {"rank": "4"}}, "2"),
        "tainted": ({"nodeSelector": {"rank": "30"}}, ""),
        "equal": (tolerating(key="own", value="ops"), "3"),
        "unequal": (tolerating(key="own", value="dev"), ""),
        "by-key": (tolerating(key="own", operator="Exists"), "3"),
        "other-effect": (tolerating(operator="Exists", effect="NoExecute"), ""),
        "greater": (affinity(where("rank", "Gt", "5")) | any_taint, "3"),
        "less": (affinity(where("rank", "Lt", "5")) | any_taint, "2"),
        "not-in": (affinity(where("rank", "NotIn", "4")), "1"),
        "unlabelled": (affinity(where("rank", "DoesNotExist")), "1"),
        "either": (affinity(where("rank", "In", "9"), where("rank", "Exists")), "2"),
        "both": (affinity(where("rank", "Exists")) | {"nodeSelector": {HOSTNAME: "node-1"}}, ""),
        "empty-term": (affinity({}), ""),
        "field": (affinity(where("metadata.name", "In", "node-1", part="matchFields")), "1"),
    }
    scene.create(*(pod(name, NEVER_STARTS, **spec) for name, (spec, _) in cases.items()))
    work = eventually(lambda: len(found := scene.look()) == len(cases) and found)
    for name, (_, numbers) in cases.items():
        allowed = scene.names(work[name].allowed_hosts) - {"node-4"}
        assert allowed == {f"node-{number}" for number in numbers}, name
        assert work[name].host in (work[name].allowed_hosts if numbers else [None]), name
    assert work["plain"].allowed_hosts is work["twin"].allowed_hosts

    unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    huge = pod("huge", {"resources": {"requests": {"cpu": 999}}})
    scene.create(thing("v1", "Node", "paper") | unready, huge)
    scene.callback(kubectl, "delete", "node", "paper")
    work = eventually(lambda: "huge" in (found := scene.look()) and found)
    assert "paper" not in scene.names(work["plain"].allowed_hosts), "it is not ready"
    assert "paper" in scene.names(work["huge"].allowed_hosts), "a new one like it would be"

    scene.callback(kubectl, "uncordon", "node-1")
    kubectl("cordon", "node-1")
    eventually(lambda: kubectl.get("node", "node-1")["spec"].get("taints"))
    assert scene.names(scene.look()["field"].allowed_hosts) == {"node-1"}


def test_a_pod_cannot_move_in_beside_one_that_has_its_port_or_that_it_shuns(scene):
    def apart(name, key, replicas):
        term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": name}}}
        affinity = {"podAntiAffinity": {REQUIRED: [term]}}
        return controller("ReplicaSet", name, NEVER_STARTS, replicas=replicas, affinity=affinity)

    port = NEVER_STARTS | {"ports": [{"containerPort": 80, "hostPort": 8080}]}
    scene.create(
        apart("hosts", HOSTNAME, 2),
        apart("alone", "kubernetes.io/os", 2),
        controller("ReplicaSet", "port", port, replicas=2),
    )
    work = eventually(lambda: len(found := scene.look()) == 6 and found)
    lab = {scene.hosts[f"node-{number}"].id for number in (1, 2, 3)}

    def pair(app):
        return [each for name, each in work.items() if name.startswith(app)]

    for one, other in (pair("hosts"), pair("port")):
        assert one.allowed_hosts & lab == lab - {other.host}
        assert other.allowed_hosts & lab == lab - {one.host}
    placed, waiting = sorted(pair("alone"), key=lambda each: each.host is None)
    assert placed.allowed_hosts >= lab, "it does not stand in its own way"
    assert waiting.host is None
    assert scene.names(waiting.allowed_hosts) >= {"node-1", "node-2", "node-3"}


def test_a_pod_cannot_move_in_beside_one_that_shuns_it(scene):
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "noisy"}}}
    scene.create(single("noisy"), single("shy", affinity={"podAntiAffinity": {REQUIRED: [term]}}))
    eventually(lambda: sum(bool(each.host) for each in scene.look().values()) == 2)
    work, lab = scene.look(), {"node-1", "node-2", "node-3"}
    barred = lab - scene.names(work["noisy-0"].allowed_hosts)
    assert barred == scene.names({work["shy-0"].host})


def test_a_pod_with_a_hard_rule_that_is_not_weighed_stays_unless_it_is_marked_safe(scene):
    def term(name):
        return {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": name}}}

    def spread(name, otherwise, **rest):
        rule = term(name) | {"maxSkew": 1, "whenUnsatisfiable": otherwise}
        return single(name, topologySpreadConstraints=[rule], **rest)

    scene.create(
        single("near", affinity={"podAffinity": {REQUIRED: [term("near")]}}),
        spread("hard", "DoNotSchedule"),
        spread("safe", "DoNotSchedule", annotations={SAFE: "true"}),
        spread("soft", "ScheduleAnyway"),
    )
    eventually(lambda: sum(bool(each.host) for each in scene.look().values()) == 4)
    assert {name: each.pinned for name, each in scene.look().items() if each.pinned} == {
        "near-0": "it has required pod affinity, so its replacement might fit nowhere",
        "hard-0": "it has a required topology spread, so its replacement might fit nowhere",
    }
