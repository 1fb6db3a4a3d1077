"""A real server process through its starts, crashes and reloads."""

import resource
import signal
import socket

from nodeyard.client import Client
from tests.support.processes import eventually, nodeyard


def test_leases_outlive_kill_9_and_a_booting_instance_is_adopted(yard):
    yard.fake(options={"boot-time": "2s"}).start()
    active = yard.client.acquire("small")
    booting = yard.client.create_lease("large", key="job")
    instances = eventually(lambda: len(yard.instances()) == 2 and yard.instances())

    yard.kill()
    client = yard.start().client

    assert client.get_lease(active.id).nodes == active.nodes
    assert client.acquire("large", key="job").id == booting.id
    assert yard.instances() == instances
    for lease in (active, booting):
        client.release(lease.id)
    eventually(lambda: not yard.instances())


def test_sigterm_stops_the_server_promptly_despite_waiters_and_hung_calls(yard):
    yard.fake(options={"call-time": "1h"}, **{"call-timeout": "2h"}).start()
    lease = yard.client.create_lease("small")
    with socket.create_connection(("127.0.0.1", yard.port)) as waiter:
        request = f"GET /v1/leases/{lease.id}?wait=3000 HTTP/1.1\r\nHost: x\r\n"
        waiter.sendall(f"{request}Authorization: Bearer {yard.token}\r\n\r\n".encode())
        yard.client.status()
        yard.server.terminate()
        assert yard.server.wait(30) == 0
        assert waiter.recv(100).startswith(b"HTTP/1.1 200")


def test_a_second_server_on_the_same_store_is_refused(yard):
    yard.fake().start()
    second = yard.cli("serve", status=1)
    assert f"already in use by another Nodeyard server (process {yard.server.pid})" in second.stderr
    assert yard.client.acquire("small").state == "active"


def test_a_port_that_is_taken_is_named(yard):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        yard.listen = f"127.0.0.1:{taken.getsockname()[1]}"
        refused = yard.fake(pools={"small": {"min-ready": 1}}).cli("serve", status=1)
    assert f"cannot listen on {yard.listen}: Address already in use" in refused.stderr
    assert yard.instances() == []


def test_a_token_from_the_environment_is_used_and_not_stored(yard):
    yard.fake().start(env={"NODEYARD_TOKEN": "from-the-environment"})
    assert not (yard.state_dir / "admin-token").exists()
    env = {"NODEYARD_URL": yard.url, "NODEYARD_TOKEN": "from-the-environment"}
    assert "sandbox" in nodeyard("status", env=env).stdout
    assert "not valid" in nodeyard("status", "--token", "wrong", env=env, status=1).stderr


def test_sighup_reloads_and_a_bad_file_leaves_the_last_good_config(yard):
    client = yard.fake(limits={"instances": 1}).start().client
    client.acquire("small")
    waiting = client.create_lease("small")

    yard.fake(limts={"instances": 2})
    refusal = yard.reload().message
    assert "unknown key 'limts'; did you mean 'limits'?" in refusal
    eventually(lambda: refusal in yard.log)
    assert [alarm.code for alarm in client.status().alarms] == ["bad-config"]
    assert client.get_lease(waiting.id).state == "pending"

    yard.fake(limits={"instances": 2})
    assert yard.reload().kind == "config.reloaded"
    assert client.get_lease(waiting.id, wait=30).state == "active"
    assert client.status().alarms == []

    yard.listen = "127.0.0.1:1"
    assert "changing listen needs a restart" in yard.fake().reload().message


def test_a_file_that_no_longer_parses_still_leads_to_the_running_server(yard):
    text = "state-dir: state\nlisten: 127.0.0.1:0\n"
    yard.config.write_text(text)
    yard.start().config.write_text(text + "providers: [\n")
    yard.reload()
    assert "bad-config" in yard.cli("status").stdout
    yard.kill()
    assert "not valid YAML" in yard.cli("status", status=2).stderr


def test_a_removed_provider_drains(yard):
    client = yard.fake(pools={"small": {"min-ready": 2}}).start().client
    lease = client.acquire("small")

    yard.configure({"other": {"driver": "fake", "labels": {"small": {}}}}).reload()
    eventually(lambda: len(yard.instances()) == 1)
    assert {each.name: each.state for each in client.providers()}["sandbox"] == "draining"
    assert client.acquire("small").nodes[0].provider == "other"

    client.release(lease.id)
    eventually(lambda: [each.name for each in client.providers()] == ["other"])
    assert yard.instances() == []


def test_a_reload_keeps_a_cloud_that_is_in_memory(yard):
    def configure(**options):
        fake = {"driver": "fake", "options": options, "labels": {"small": {}}}
        return yard.configure({"sandbox": fake})

    client = configure().start().client
    lease = client.acquire("small")
    configure(quota={"instances": 7}).reload()
    eventually(lambda: next(client.providers()).quota["instances"].provider_limit == 7)
    assert client.acquire("small").nodes[0].instance_id != lease.nodes[0].instance_id
    assert client.get_lease(lease.id).state == "active"


def test_a_failing_disk_gives_503_and_loses_nothing(yard):
    yard.fake().start(preexec_fn=lambda: signal.signal(signal.SIGXFSZ, signal.SIG_IGN))
    kept = yard.client.acquire("small")
    unlimited = (resource.RLIM_INFINITY, resource.RLIM_INFINITY)

    resource.prlimit(yard.server.pid, resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
    response = yard.http.post("/v1/leases", json={"nodes": {"small": 1}, "key": "unlucky"})
    assert (response.status_code, response.json()["code"]) == (503, "unavailable")
    assert len(yard.instances()) == 1

    resource.prlimit(yard.server.pid, resource.RLIMIT_FSIZE, unlimited)
    with Client(yard.url, yard.token) as client:
        retried = client.acquire("small", key="unlucky")
        assert [lease.id for lease in client.leases(states=["active"])] == [kept.id, retried.id]
    assert len(yard.instances()) == 2
    eventually(lambda: "cannot use the store" in yard.log)
