"""The Kubernetes driver's requests, against a stand-in for the API server."""

from contextlib import suppress

import pytest
from websockets.utils import accept_key

from nodeyard.sdk import (
    AuthFailed,
    Connection,
    DriverError,
    Instance,
    QuotaExceeded,
    RateLimited,
    Refusal,
    Rejected,
    State,
    Unsupported,
)
from nodeyard.testing import VirtualClock
from nodeyard_kubernetes import health
from tests.lab.kubernetes.stand_in import HANG_UP, Answer, StandIn, page, refusal

POD = Instance(
    id="uid",
    tags={},
    state=State.RUNNING,
    connection=Connection(type="kubernetes-pod", details={"pod": "p"}),
)
FORBIDDEN = refusal(403, "Forbidden", 'User "u" cannot list resource "namespaces"')


@pytest.fixture
def server(tmp_path):
    with StandIn(tmp_path) as stand_in:
        yield stand_in


def pod(name, status=None, **metadata):
    metadata |= {"name": name, "uid": name, "namespace": "ci"}
    spec = {"containers": [{"name": "node"}], "aFieldOfTheFuture": 1}
    return {"kind": "Pod", "metadata": metadata, "spec": spec, "status": status or {}}


def ids(provider):
    return [each.id for each in provider.listing().foreign]


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (refusal(403, "Forbidden", 'pods "y" is forbidden: exceeded quota: rq'), QuotaExceeded),
        (
            refusal(403, "Forbidden", 'pods "y" is forbidden: status unknown for quota: rq'),
            QuotaExceeded,
        ),
        (refusal(403, "Forbidden", 'pods is forbidden: User "exceeded quota" cannot'), Rejected),
        (refusal(404, "NotFound", 'namespaces "ci" not found'), Rejected),
        (refusal(401, "Unauthorized", "Unauthorized"), AuthFailed),
        (refusal(409, "Conflict", "Operation cannot be fulfilled on resourcequotas"), RateLimited),
        (refusal(429, "TooManyRequests", "slow down"), RateLimited),
        (refusal(500, "InternalError", "etcdserver: request timed out"), None),
        (refusal(504, "Timeout", "request did not complete"), None),
        (Answer(502, b"<html>Bad Gateway</html>"), None),
        (Answer(307, b"", {"Location": "/elsewhere"}), None),
        (Answer(201, b"<html>Please log in</html>"), None),
        (HANG_UP, None),
    ],
)
def test_a_launch_is_sent_once_and_is_a_refusal_only_if_nothing_was_done(server, answer, kind):
    server.answers = [answer]
    with pytest.raises(kind or DriverError) as raised:
        server.provider().launch("small")
    assert isinstance(raised.value, Refusal) == bool(kind)
    assert not kind or answer.body["message"] in str(raised.value)
    assert len(server.requests) == 1


def test_reads_and_deletes_are_not_repeated_either(server):
    provider = server.provider()
    server.answers = [HANG_UP, HANG_UP, refusal(429, "TooManyRequests", "wait", Retry_After="7")]
    with pytest.raises(DriverError, match="no answer"):
        provider.listing()
    with pytest.raises(DriverError, match="no answer"):
        provider.deleter.delete(POD)
    with pytest.raises(RateLimited) as pause:
        provider.listing()
    assert pause.value.retry_after == 7
    assert [each.method for each in server.requests] == ["GET", "DELETE", "GET"]
    assert server.requests[1].body == {"preconditions": {"uid": "uid"}}


def test_every_page_waits_for_the_rate_limit_and_tells_the_server_its_deadline(server):
    clock = VirtualClock()
    provider, began = server.provider(clock=clock), clock.monotonic()
    provider.context.limiter.rate = 0.1
    server.answers = [page(pod("a"), token="next"), page(token="more"), page(pod("b"))]
    assert ids(provider) == ["a", "b"]
    assert clock.monotonic() - began == pytest.approx(30)
    assert [each.query.get("continue") for each in server.requests] == [None, "next", "more", None]
    assert [each.query["timeout"] for each in server.requests] == ["60s", "50s", "40s", "30s"]
    assert not any("resourceVersion" in each.query for each in server.requests)


def test_an_expired_page_starts_the_listing_again_once(server):
    expired = refusal(410, "Expired", "The provided continue parameter is too old")
    expired.body["metadata"] = {"continue": "inconsistent"}
    provider = server.provider()
    server.answers = [
        page(pod("old"), token="1"),
        expired,
        page(pod("a"), token="2"),
        page(pod("b")),
    ]
    assert ids(provider) == ["a", "b"]
    assert [each.query.get("continue") for each in server.requests[:4]] == [None, "1", None, "2"]

    server.answers = [page(pod("a"), token="1"), expired] * 2
    with pytest.raises(DriverError, match="too old"):
        provider.listing()


@pytest.mark.parametrize(
    "answer",
    [
        Answer(200, b"<html>Please log in</html>"),
        Answer(200, {"kind": "Status"}),
        Answer(200, b'{"kind": "PodList", "items": [', {"Content-Length": 99}),
        Answer(404, b"no such route"),
    ],
)
def test_what_is_no_listing_is_not_taken_for_an_empty_one(server, answer):
    server.answers = [answer]
    with pytest.raises(DriverError):
        server.provider().listing()


def test_calls_to_a_server_that_hangs_or_trickles_time_out(server):
    def trickle(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n")
        with suppress(OSError):
            while not server.closing.wait(0.01):
                handler.wfile.write(b" ")

    def hang(_):
        server.closing.wait()

    provider = server.provider()
    provider.listing()
    for answer, call in [
        (hang, provider.launcher.list_instances),
        (trickle, provider.launcher.list_instances),
        (hang, lambda: provider.start(POD, "true")),
    ]:
        server.answers = [answer] * 3
        with pytest.raises(TimeoutError), provider.context.deadline(0.2):
            call()


def test_namespaces_are_asked_for_once_if_no_label_needs_the_right(server):
    provider = server.provider()
    server.answers = [page(pod("a")), FORBIDDEN, page(pod("a"))]
    assert ids(provider) == ids(provider) == ["a"]
    assert len(server.requests) == 3

    server.answers = [page(), FORBIDDEN]
    with pytest.raises(Rejected, match="cannot list"):
        server.provider({"n": {"kind": "namespace", "cores": 1, "memory": "1GiB"}}).listing()


def test_a_namespace_is_not_ready_until_its_quotas_bite(server):
    provider = server.provider({"n": {"kind": "namespace", "cores": 1, "memory": "1GiB"}})
    spec = provider.spec("n")
    made = Instance(
        id="a", tags={}, state=State.RUNNING, connection=Connection(type="kubernetes-namespace")
    )
    new, counted = {"metadata": {"name": "nodeyard"}}, {"status": {"hard": {"pods": "1"}}}
    server.answers = [page(), refusal(409, "AlreadyExists", "it was made before a crash")]
    assert not provider.launcher.finish(spec, made)
    sent = [
        (each.path.split("/")[-1], each.body["metadata"]["name"]) for each in server.requests[1:]
    ]
    assert ("serviceaccounts", "default") in sent
    assert sent[-1] == ("resourcequotas", "nodeyard")

    server.answers, server.requests = [page(new), page(new | counted)], []
    assert not provider.launcher.finish(spec, made)
    assert provider.launcher.finish(spec, made)
    assert [each.method for each in server.requests] == ["GET", "GET"]


def waiting(reason, message):
    state = {"waiting": {"reason": reason, "message": message}}
    return {"phase": "Pending", "containerStatuses": [{"name": "node", "state": state}]}


def running(*conditions):
    return {"phase": "Running", "conditions": list(conditions)}


PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
GATED = {"type": "Ready", "status": "False", "reason": "ReadinessGatesNotReady"}


@pytest.mark.parametrize(
    ("listed", "state", "words"),
    [
        (pod("a", waiting("ErrImagePull", "pull QPS exceeded")), State.STARTING, "pull QPS"),
        (pod("a", waiting("ImagePullBackOff", "pull access denied")), State.FAILED, "denied"),
        (
            pod("a", {"phase": "Failed", "reason": "Evicted", "message": "low"}),
            State.FAILED,
            "Evicted: low",
        ),
        (pod("a", running(PREEMPTED), deletionTimestamp="now"), State.FAILED, "Preemption"),
        (pod("a", running(), deletionTimestamp="now"), State.DELETING, "None"),
        (
            pod("a", running(GATED, {"type": "ContainersReady", "status": "True"})),
            State.RUNNING,
            "Gates",
        ),
    ],
)
def test_states_that_the_lab_cannot_bring_about(server, listed, state, words):
    server.answers = [page(listed)]
    (instance,) = server.provider().listing().foreign
    assert instance.state is state
    assert words in str(instance.error)


def test_a_server_that_cannot_end_a_commands_input_is_refused(server):
    def accept_as_an_old_server(handler):
        accept = accept_key(handler.headers["Sec-WebSocket-Key"])
        handler.wfile.write(
            b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Protocol: v4.channel.k8s.io\r\n"
            b"Sec-WebSocket-Accept: %s\r\n\r\n" % accept.encode()
        )
        with suppress(OSError):
            handler.rfile.read()

    server.answers = [accept_as_an_old_server]
    with pytest.raises(Unsupported, match=r"Kubernetes 1\.30"):
        server.provider().start(POD, "echo", "an-argument", A="a-value")
    assert "an-argument" not in str(server.requests[0].query)


def test_only_a_pod_that_is_preempted_or_drained_has_a_notice():
    by_kubelet = PREEMPTED | {"reason": "TerminationByKubelet"}
    pods = [pod("a", running(each), deletionTimestamp="now") for each in (PREEMPTED, by_kubelet)]
    found = map(health.disruption, [*pods, pod("a", running(PREEMPTED))])
    assert list(found) == ["PreemptionByScheduler", None, None]
