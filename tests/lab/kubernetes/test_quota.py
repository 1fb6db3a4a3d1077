"""ResourceQuotas, against the server's own accounting."""

import pytest

from nodeyard.sdk import QuotaExceeded, Rejected
from tests.lab.kubernetes.cluster import IMAGE, NAMESPACE, POD, SMALL, pod
from tests.support.processes import eventually

MIB = 1 << 20
NOWHERE = {"nodeSelector": {"no": "where"}}


def asking(cpu, **more):
    return {"resources": {"requests": {"cpu": cpu} | more, "limits": {"cpu": "2"} | more}}


def test_the_strictest_of_several_quotas_holds_and_scopes_stand_apart(place):
    place.quota("a", {"pods": "9", "cpu": "1500m", "services": "1", "requests.storage": "1Gi"})
    place.quota("b", {"pods": "4", "requests.cpu": "3", "limits.memory": "1Gi"})
    place.quota("brief", {"pods": "1"}, scopes=["Terminating"])
    provider = place.provider(
        small=SMALL, timed=SMALL | {"pod-spec": {"activeDeadlineSeconds": 99}}
    )
    quota = provider.snapshot()
    assert quota.limits == {
        "instances": 4,
        "cores": 1.5,
        "limits.memory": 1024 * MIB,
        "brief/instances": 1,
    }
    small = {"instances": 1, "cores": 0.05, "memory": 32 * MIB, "limits.memory": 32 * MIB}
    assert quota.costs == {"small": small, "timed": small | {"brief/instances": 1}}

    provider.launch("timed")
    with pytest.raises(QuotaExceeded, match="exceeded quota: brief"):
        provider.launch("timed")
    assert provider.snapshot().costs == quota.costs, "a full quota hides no cost"
    assert place.provider(
        timed=SMALL | {"pod-spec": {"activeDeadlineSeconds": 99}}
    ).snapshot().costs == {"timed": quota.costs["timed"]}


def test_foreign_use_is_what_the_server_counts(place, kubectl):
    def helper(name, cpu, **more):
        return {"name": name, "image": IMAGE} | asking(cpu) | more

    inits = [helper("side", "100m", restartPolicy="Always"), helper("setup", "700m")]
    place.create(
        pod("inits", asking("200m"), initContainers=inits, **NOWHERE),
        pod("gpu", asking("0.0001", **{"example.com/gpu": "2"}), **NOWHERE),
        pod("vital", asking("1"), priorityClassName="system-node-critical", **NOWHERE),
        pod("ended", asking("10m") | {"command": ["true"]}, restartPolicy="Never"),
    )
    entries = {
        "pods": "instances",
        "count/pods": "count/pods",
        "requests.cpu": "cores",
        "limits.cpu": "limits.cores",
        "requests.example.com/gpu": "example.com/gpu",
    }
    eventually(
        lambda: kubectl.get("-n", place.name, "pod", "ended")["status"]["phase"] == "Succeeded"
    )
    place.quota("all", dict.fromkeys(entries, "50"))
    scope = {"scopeName": "PriorityClass", "operator": "NotIn", "values": ["system-node-critical"]}
    place.quota("common", {"cpu": "50"}, scopeSelector={"matchExpressions": [scope]})

    counted = kubectl.get("-n", place.name, "quota", "all")["status"]["used"]
    assert [counted[entry] for entry in entries] == ["3", "4", "1801m", "8", "2"]
    assert kubectl.get("-n", place.name, "quota", "common")["status"]["used"] == {"cpu": "801m"}
    provider = place.provider(small=SMALL)
    provider.launch("small")
    expected = dict(zip(entries.values(), [3, 4, 1.801, 8, 2], strict=True))
    assert provider.snapshot().foreign == expected | {"common/cores": 0.801}


def test_a_cost_has_a_limit_ranges_defaults_and_reading_it_makes_nothing(place):
    limits = [{"type": "Container", "default": {"cpu": "300m"}}]
    head = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults"}}
    place.create(head | {"spec": {"limits": limits}})
    provider = place.provider(plain=POD)
    eventually(lambda: provider.snapshot().costs["plain"] == {"instances": 1, "cores": 0.3})
    assert place.pods() == []


def test_a_pods_quota_does_not_count_namespaces(place):
    place.quota("room", {"pods": "2"})
    quota = place.provider(small=SMALL, sandbox=NAMESPACE).snapshot()
    assert quota.limits == {"room/instances": 2}
    assert quota.costs["small"]["room/instances"] == 1
    assert quota.costs["sandbox"] == {"instances": 1, "cores": 1, "memory": 256 * MIB}


def test_other_refusals_with_the_same_status_are_no_full_quota(place, kubectl, tmp_path):
    place.quota("room", {"requests.cpu": "1"})
    with pytest.raises(Rejected, match=r"failed quota: room: must specify requests\.cpu"):
        place.provider(plain=POD).launch("plain")

    token = kubectl("-n", place.name, "create", "token", "default").strip()
    powerless = str(kubectl.write_kubeconfig(tmp_path / "powerless", {"token": token}))
    with pytest.raises(Rejected, match='cannot create resource "pods"'):
        place.provider({"kubeconfig": powerless}, small=SMALL).launch("small")

    kubectl("delete", "namespace", "--wait=false", place.name)
    with pytest.raises(Rejected, match="is being deleted"):
        place.provider(small=SMALL).snapshot()
