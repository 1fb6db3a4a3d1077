"""A manager's races and rare answers, against a stand-in for the API server."""

import pytest

from nodeyard.sdk import DriverError, Host, RateLimited, Workload
from tests.lab.kubernetes.stand_in import Answer, StandIn, page, refusal

HOST = Host(id="old", name="a")
EVICTED = Answer(201, {"kind": "Status"})


@pytest.fixture
def server(tmp_path):
    with StandIn(tmp_path) as stand_in:
        yield stand_in


def node(uid):
    status = {"conditions": [{"type": "Ready", "status": "True"}]}
    return {"kind": "Node", "metadata": {"name": "a", "uid": uid}, "status": status}


def pod(name, **metadata):
    metadata |= {"name": name, "uid": f"uid-{name}", "namespace": "ci"}
    return {"metadata": metadata, "spec": {"containers": [], "nodeName": "a"}, "status": {}}


def drain(server, pods, *answers):
    server.answers = [Answer(200, node("old")), page(*pods), *answers]
    provider = server.provider()
    with provider.driver.call():
        provider.scaler.drain(HOST, [Workload(id=f"ci/{name}", host="old") for name in "pq"])
    return [each.body for each in server.requests if each.method == "POST"]


def test_a_node_that_registers_anew_in_mid_survey_does_not_seem_empty(server):
    server.answers = [page(node("old"))]
    server.otherwise = {"/api/v1/nodes": page(node("new")), "/api/v1/pods": page(pod("p"))}
    assert [each.id for each in server.provider().scaler.survey().workloads_on("old")] == ["ci/p"]


@pytest.mark.parametrize("answered", [0, 1, 2])
def test_a_listing_that_fails_at_any_point_leaves_all_work_unknown(server, answered):
    claiming = pod("p")
    claiming["spec"]["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]
    answers = [page(), page(claiming)][:answered]
    server.answers = [page(node("old")), *answers, refusal(500, "InternalError", "etcd is down")]
    survey = server.provider().scaler.survey()
    assert "etcd is down" in survey.failure
    assert survey.workloads_on("old") is None


def test_an_eviction_names_the_uid_and_is_not_repeated_for_a_pod_that_is_leaving(server):
    (sent,) = drain(server, [pod("p", deletionTimestamp="now"), pod("q"), pod("r")], EVICTED)
    assert sent["deleteOptions"] == {"preconditions": {"uid": "uid-q"}}


@pytest.mark.parametrize("code", [404, 409])
def test_a_pod_that_left_at_the_last_moment_does_not_end_a_drain(server, code):
    assert len(drain(server, [pod("p"), pod("q")], refusal(code, "", "gone"), EVICTED)) == 2


@pytest.mark.parametrize(("code", "kind"), [(429, RateLimited), (500, DriverError)])
def test_a_real_rate_limit_or_fault_is_not_taken_for_a_budget(server, code, kind):
    with pytest.raises(kind, match="not now"):
        drain(server, [pod("p")], refusal(code, "", "not now"))


def test_an_absurd_pod_spoils_no_listing(server):
    absurd = pod("p")
    absurd["spec"]["containers"] = [{"name": "a", "resources": {"requests": {"memory": "1e30"}}}]
    server.answers = [page(absurd)]
    (instance,) = server.provider().listing().foreign
    assert instance.cost == {"memory": 2**53}


def test_a_pod_with_a_resource_claim_cannot_move(server):
    claiming = pod("p", ownerReferences=[{"kind": "ReplicaSet", "controller": True}])
    claiming["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": "c"}]
    server.answers = [page(node("old")), page(), page(claiming)]
    server.otherwise = {"/api/v1/nodes": page(node("old"))}
    (workload,) = server.provider().scaler.survey().workloads_on("old")
    assert workload.pinned == "it has a resource claim, so its replacement might fit nowhere"
