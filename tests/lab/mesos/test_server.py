"""Real `nodeyard` processes, on the stand-in for Mesos and Marathon."""

import threading
from contextlib import closing

import pytest

from tests.support.mesos import PASSWORD, StandIn
from tests.support.mesos.driving import section
from tests.support.mesos.server import Response
from tests.support.mesos.standin import basic
from tests.support.processes import eventually

PACE = {"poll-interval": "0.05s", "idle-poll-interval": "0.2s"}
SPARE = {"driver": "fake", "priority": 200, "labels": {"small": {}}}


@pytest.fixture
def mesos():
    with closing(StandIn()) as stand_in:
        yield stand_in


def start(yard, mesos, label=None, options=None):
    """Serve `small` from Mesos or else from the fake, and `task` from Mesos alone."""
    first = section(mesos, label, options, **PACE)
    first["labels"]["task"] = first["labels"]["small"]
    return yard.configure({"mesos": first, "spare": SPARE}).start()


def ask(yard, label, count=1):
    return yard.http.post("/v1/leases", json={"nodes": {label: count}}).json()["id"]


def when(yard, lease_id, state):
    eventually(lambda: yard.client.get_lease(lease_id).state == state)
    return yard.client.get_lease(lease_id)


def said(yard, *arguments):
    """Return what a command prints, on one line."""
    return " ".join(yard.cli(*arguments, env={"COLUMNS": "1000"}).stdout.split())


def assert_kept_secret(yard, password):
    files = [path for path in yard.state_dir.rglob("*") if path.is_file()]
    assert files
    written = b"".join(path.read_bytes() for path in files) + yard.log.encode()
    for secret in (password, basic("yard", password).split()[1]):
        assert secret.encode() not in written


def test_a_node_is_leased_lost_and_removed(yard, mesos):
    start(yard, mesos, {"ports": {"http": {}}})
    lease_id = ask(yard, "task")
    (node,) = when(yard, lease_id, "active").nodes
    assert (node.connection.address, node.connection.port) == ("agent-1.invalid", 31000)

    with mesos.now():
        mesos.cluster.end(mesos.cluster.tasks[0], "TASK_FAILED", "Memory limit exceeded")
    assert "Memory limit exceeded" in when(yard, lease_id, "failed").reason
    yard.cli("lease", "release", lease_id)
    eventually(lambda: not mesos.contents())
    assert_kept_secret(yard, PASSWORD)


@pytest.mark.parametrize("stored", [True, False], ids=["stored first", "stored late"])
def test_a_server_killed_in_mid_launch_leaves_nothing(yard, mesos, stored):
    arrived, killed = threading.Semaphore(0), threading.Event()

    def hold_posts(request, serve):
        if request.method != "POST" or killed.is_set():
            return serve()
        if stored:
            serve()
        arrived.release()
        killed.wait()
        if not stored:
            eventually(lambda: len(mesos.requests("GET /v2/info")) > 1)
            serve()
        return None

    mesos.marathons[0].meddle = hold_posts
    start(yard, mesos)
    lease_id = ask(yard, "task", 3)
    assert all(arrived.acquire(timeout=60) for _ in range(3))
    yard.kill()
    killed.set()

    yard.restart()
    nodes = when(yard, lease_id, "active").nodes
    assert {node.instance_id for node in nodes} == set(mesos.marathon.apps)
    assert len(mesos.requests("POST")) == 3
    yard.cli("lease", "release", lease_id)
    eventually(lambda: not mesos.contents())


def echo_the_password(mesos):
    for server in mesos.marathons:
        server.meddle = lambda request, serve: Response(
            401, f"{request.headers['Authorization']}, which is {PASSWORD}, is wrong"
        )


def stop_marathon(mesos):
    for server in mesos.marathons:
        server.down()


def stop_mesos(mesos):
    for server in mesos.masters:
        server.down()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (echo_the_password, "refused the credentials (HTTP 401: Basic ***, which is ***, is"),
        (stop_marathon, "cannot connect: Connection refused"),
        (stop_mesos, "reading its quota failed: Mesos is unavailable"),
    ],
)
def test_a_failing_provider_shows_its_cause_while_another_serves(yard, mesos, spoil, cause):
    spoil(mesos)
    start(yard, mesos)
    assert when(yard, ask(yard, "small"), "active").nodes[0].provider == "spare"
    assert cause in said(yard, "provider", "list")
    assert cause in said(yard, "explain", ask(yard, "task"))
    assert_kept_secret(yard, PASSWORD)


def test_a_wrong_password_is_corrected_by_a_reload(yard, mesos):
    start(yard, mesos, options={"marathon": {"password": "not-the-password"}})
    lease_id = ask(yard, "task")
    eventually(lambda: "Marathon refused the credentials" in said(yard, "explain", lease_id))
    yard.config.write_text(yard.config.read_text().replace("not-the-password", PASSWORD))
    yard.reload()
    when(yard, lease_id, "active")
    assert_kept_secret(yard, "not-the-password")


def test_an_app_that_marathon_refuses_shows_its_cause_while_another_serves(yard, mesos):
    cause = "Object is not valid (/constraints(0): is not a valid regular expression)"
    start(yard, mesos, {"constraints": [["rack", "LIKE", "r["]]})
    assert when(yard, ask(yard, "small"), "active").nodes[0].provider == "spare"
    lease_id = ask(yard, "task")
    eventually(lambda: cause in said(yard, "explain", lease_id))
    assert cause in said(yard, "provider", "list")
    assert mesos.contents() == []
