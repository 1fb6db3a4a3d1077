"""The HTTP contract, against one real server on the fake driver."""

import json
import re
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.processes import Yard, eventually

SMALL = {"nodes": {"small": 1}}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    providers = {
        "sandbox": {
            "driver": "fake",
            "limits": {"instances": 2000},
            "labels": {"small": {}, "scarce": {"limits": {"instances": 1}}},
        },
        "broken": {
            "driver": "fake",
            "launch-retries": 0,
            "options": {"faults": {"boot-failure": 1}},
            "labels": {"doomed": {}},
        },
    }
    with closing(Yard(tmp_path_factory.mktemp("api"))) as yard:
        yield yard.configure(providers).start(env={"NODEYARD_TOKEN": ""})


@pytest.fixture
def http(shared):
    yield shared.http
    for lease in shared.client.leases(states=["pending", "active"]):
        shared.client.release(lease.id)
    eventually(lambda: not list(shared.client.nodes()))


def assert_problem(response, status, code, detail=""):
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert (response.status_code, problem["status"], problem["code"]) == (status, status, code)
    assert detail in problem["detail"]


def test_a_lease_from_request_to_release(http):
    body = {"nodes": {"small": 2}, "ttl": "10m", "metadata": {"job": "7"}}
    created = http.post("/v1/leases?wait=30", json=body)
    lease = created.json()
    assert created.status_code == 201
    assert (lease["state"], lease["metadata"]) == ("active", {"job": "7"})
    left = datetime.fromisoformat(lease["expires_at"]) - datetime.now(UTC)
    assert 500 < left.total_seconds() <= 600
    assert len({node["instance_id"] for node in lease["nodes"]}) == 2
    for node in lease["nodes"]:
        assert (node["state"], node["label"], node["provider"]) == ("in-use", "small", "sandbox")
        assert {"id", "host", "reason"} <= node.keys()
        assert node["connection"] == {
            "type": "fake",
            "address": None,
            "port": None,
            "user": None,
            "host_keys": [],
            "details": {},
        }
    assert '"cost":{"instances":1,"cores":1,"memory":1073741824}' in created.text
    place = created.headers["location"]
    assert http.get(place).json() == lease
    assert http.get("/v1/nodes?state=in-use").json() == {"items": lease["nodes"], "next": None}

    assert http.post(f"{place}/renew").json()["expires_at"] >= lease["expires_at"]
    assert http.post(f"{place}/renew", json={"ttl": "2h"}).json()["ttl_seconds"] == 7200
    assert [http.delete(place).json()["state"] for _ in range(2)] == ["released"] * 2
    assert_problem(http.post(f"{place}/renew"), 409, "lease-ended", "is released")

    eventually(lambda: not http.get("/v1/nodes").json()["items"])
    history = http.get("/v1/events", params={"node": lease["nodes"][0]["id"]}).json()["items"]
    assert [event["kind"].removeprefix("node.") for event in history] == [
        "launching",
        "ready",
        "in-use",
        "deleting",
        "gone",
    ]


def test_wait_holds_the_reply_until_the_lease_is_served(http):
    body = {"nodes": {"scarce": 1}}
    holder = http.post("/v1/leases?wait=30", json=body).json()
    waiting = http.post("/v1/leases?wait=0.05", json=body).json()
    assert (waiting["state"], waiting["expires_at"], waiting["nodes"]) == ("pending", None, [])
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(http.get, f"/v1/leases/{waiting['id']}?wait=50")
        http.delete(f"/v1/leases/{holder['id']}")
        assert answer.result().json()["state"] == "active"


def test_one_key_sent_many_times_at_once_makes_one_lease(http):
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda _: http.post("/v1/leases", json=SMALL | {"key": "k"}), range(16))
        assert len({answer.json()["id"] for answer in answers}) == 1
    other = http.post("/v1/leases", json={"nodes": {"small": 2}, "key": "k"})
    assert_problem(other, 409, "key-conflict")


def test_a_lease_of_1000_nodes_is_served_and_lists_come_in_pages(http):
    lease = http.post("/v1/leases?wait=50", json={"nodes": {"small": 1000}}).json()
    assert lease["state"] == "active"
    seen, query = [], {"limit": 400}
    while True:
        page = http.get("/v1/nodes", params=query).json()
        seen.append([node["id"] for node in page["items"]])
        if not page["next"]:
            break
        query["cursor"] = page["next"]
    assert [len(ids) for ids in seen] == [400, 400, 200]
    assert [each for ids in seen for each in ids] == [node["id"] for node in lease["nodes"]]


@pytest.mark.parametrize(
    ("body", "code", "detail"),
    [
        ({"nodes": {"smal": 1}}, "unservable", "did you mean 'small'?"),
        ({"nodes": {"small": 2001}}, "unservable", "the configured limit is 2000"),
        ({"nodes": {"small": 10_001}}, "invalid-request", "limit of 10,000"),
        ({"nodes": {"small": 10**30}}, "invalid-request", "limit of 10,000"),
        ({"nodes": {}}, "invalid-request", "nodes:"),
        ({"nodes": {"small": 0}}, "invalid-request", "nodes.small:"),
        ({"nodes": {"small": True}}, "invalid-request", "expected a whole number"),
        ({}, "invalid-request", "nodes: Field required"),
        ([], "invalid-request", "expected a JSON object"),
        (SMALL | {"ttl": 600}, "invalid-request", "ttl: 600 needs a unit"),
        (SMALL | {"ttl": "0s"}, "invalid-request", "longer than 0s"),
        (SMALL | {"ttl": "9999d"}, "invalid-request", "limit of 366d"),
        (SMALL | {"tll": "1m"}, "invalid-request", "did you mean 'ttl'?"),
        (SMALL | {"priority": -1}, "invalid-request", "priority:"),
        (SMALL | {"key": "k" * 256}, "invalid-request", "at most 255"),
        (SMALL | {"ssh_keys": ["ssh-rsa AAAA\nssh-rsa BBBB"]}, "invalid-request", "one line"),
        (SMALL | {"ssh_keys": ['command="x" ssh-rsa AAAA']}, "invalid-request", "public key"),
        (SMALL | {"metadata": {"a": "x" * 1025}}, "invalid-request", "at most 1024"),
    ],
)
def test_a_bad_lease_request_is_refused_with_its_cause(http, body, code, detail):
    assert_problem(http.post("/v1/leases", json=body), 422, code, detail)


@pytest.mark.parametrize(
    ("content", "detail"),
    [
        (b'{"nodes": ', "not valid JSON"),
        (b'{"nodes": {"small": 1, "small": 2}}', "'small' is repeated"),
        (b'{"nodes": {"small": NaN}}', "not valid JSON"),
        (b'{"nodes": {"small": 1}, "key": "\\ud800"}', "not valid Unicode"),
        (b'{"key": "\xe9"}', "not valid Unicode"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_a_body_that_is_not_sound_json_is_refused(http, content, detail):
    assert_problem(http.post("/v1/leases", content=content), 400, "malformed-json", detail)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_body_is_read_whatever_it_is_called_and_however_it_was_saved(http, encoding):
    content = json.dumps(SMALL | {"metadata": {"who": "Zoë"}}, ensure_ascii=False).encode(encoding)
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    lease = http.post("/v1/leases", content=content, headers=headers).json()
    assert lease["metadata"] == {"who": "Zoë"}


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_the_limit_is_refused(http, chunked):
    content = b" " * (2**20 + 1)
    response = http.post("/v1/leases", content=iter([content]) if chunked else content)
    assert_problem(response, 413, "too-large", "1MiB")


@pytest.mark.parametrize(
    ("path", "status", "code"),
    [
        ("/v1/leases/nothing", 404, "not-found"),
        ("/v1/leases/nothing?wait=5", 404, "not-found"),
        ("/v1/nothing", 404, "not-found"),
        ("/v1/nodes/x/hold", 405, "method-not-allowed"),
        ("/v1/leases?limit=1001", 422, "invalid-request"),
        ("/v1/leases?status=pending", 422, "invalid-request"),
        ("/v1/status?x=1", 422, "invalid-request"),
        ("/v1/leases?cursor=x", 422, "invalid-request"),
        ("/v1/leases?state=activ", 422, "invalid-request"),
        ("/v1/leases/x?wait=nan", 422, "invalid-request"),
    ],
)
def test_every_error_is_a_problem_document(http, path, status, code):
    assert_problem(http.get(path), status, code)


@pytest.mark.parametrize("header", ["", "Bearer wrong", "Basic eDp5", b"Bearer \xe9"])
def test_every_v1_route_needs_the_token(http, header):
    paths = http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if "/v1/" in path]
    assert len(routes) > 15
    for method, path in routes:
        response = http.request(method, path, headers={"Authorization": header})
        assert_problem(response, 401, "unauthorized")


def test_commands_need_the_token_too(shared):
    with pytest.raises(InvalidStatus, match="401"):
        connect(f"ws{shared.url.removeprefix('http')}/v1/nodes/x/exec", proxy=None).__enter__()


def test_the_token_that_the_server_made_is_private_and_in_no_log(shared):
    for name in ("admin-token", "nodeyard.db"):
        assert stat.S_IMODE((shared.state_dir / name).stat().st_mode) == 0o600
    assert shared.token not in shared.log


def test_health_and_openapi_need_no_token(http):
    anonymous = {"Authorization": ""}
    assert http.get("/healthz", headers=anonymous).json() == {"status": "ok"}
    assert http.head("/healthz", headers=anonymous).status_code == 200
    response = http.get("/openapi.json", headers=anonymous)
    schemas = response.json()["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', response.text)) <= schemas.keys()
    assert {"id", "state", "reason", "expires_at", "nodes"} <= schemas["Lease"]["properties"].keys()


def test_metrics_show_the_queue_nodes_quota_and_launches(http):
    for label, wait in (("scarce", 30), ("scarce", 0), ("doomed", 30)):
        http.post(f"/v1/leases?wait={wait}", json={"nodes": {label: 1}})
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]

    def value(name, **labels):
        (found,) = (s for s in samples if (s.name, s.labels) == (f"nodeyard_{name}", labels))
        return found.value

    assert value("queue_depth") == 1
    assert value("nodes", provider="sandbox", label="scarce", state="in-use") == 1
    assert value("quota_limit", provider="sandbox", resource="instances", source="config") == 2000
    assert value("quota_used", provider="sandbox", resource="memory", by="ours") == 2**30
    assert value("launch_seconds_count", provider="sandbox", label="scarce") >= 1
    assert (
        value("launch_failures_total", provider="broken", label="doomed", kind="boot-failed") == 1
    )


def test_log_lines_carry_the_lease_and_node_ids(shared, http):
    lease = http.post("/v1/leases?wait=30", json=SMALL).json()
    line = f"node.in-use lease={lease['id']} node={lease['nodes'][0]['id']} "
    eventually(lambda: line in shared.log)
