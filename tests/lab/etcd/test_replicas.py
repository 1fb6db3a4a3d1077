"""Two servers on a three-member etcd. Times are printed, and not asserted."""

import signal
import time
from contextlib import ExitStack, closing

import pytest

from nodeyard.client import Client
from tests.support.etcd import Etcd
from tests.support.processes import Yard, eventually

TOKEN = {"NODEYARD_TOKEN": "shared-token"}


class Replicas:
    def __init__(self, directory, opened):
        self.etcd = opened.enter_context(Etcd(directory, 3))
        self.cloud, self.yards = directory / "cloud", []
        sandbox = {"driver": "fake", "options": {"directory": "../cloud"}, "labels": {"small": {}}}
        for name in "ab":
            (directory / name).mkdir()
            yard = opened.enter_context(closing(Yard(directory / name)))
            yard.configure({"sandbox": sandbox}, store=self.etcd.url("yard"))
            self.yards.append(yard.start(TOKEN))

    def leader(self):
        return eventually(lambda: next(filter(leads, self.yards), None))

    def roles(self):
        leader = self.leader()
        return leader, next(yard for yard in self.yards if yard is not leader)

    def lease(self, ttl):
        body = {"nodes": {"small": 1}, "ttl": ttl, "key": ttl}

        def active():
            answer = self.leader().http.post("/v1/leases?wait=30", json=body).json()
            return answer.get("state") == "active" and answer["id"]

        return eventually(active)

    def instances(self):
        return sorted(self.cloud.glob("instances/*"))


def leads(yard):
    return yard.http.get("/healthz").status_code == 200


def take_over(yard, cause):
    began = time.monotonic()
    eventually(lambda: leads(yard))
    print(f"{cause}: service was back after {time.monotonic() - began:.1f} s")


@pytest.fixture
def replicas(tmp_path):
    with ExitStack() as opened:
        yield Replicas(tmp_path, opened)


def test_a_standby_takes_over_from_a_frozen_a_killed_and_a_stopped_leader(replicas):
    lease = replicas.lease("1h")
    instances = replicas.instances()
    first, second = replicas.roles()
    assert second.http.get("/v1/leases").status_code == 503

    first.server.send_signal(signal.SIGSTOP)
    take_over(second, "frozen")
    first.server.send_signal(signal.SIGCONT)
    assert first.http.delete(f"/v1/leases/{lease}").status_code == 503

    with closing(Client(f"{second.url},{first.url}", second.token)) as client:
        second.kill()
        take_over(first, "killed")
        assert [(each.id, each.state) for each in client.leases()] == [(lease, "active")]

    second.start(TOKEN)
    first.server.terminate()
    take_over(second, "stopped")
    assert first.server.wait() == 0
    assert replicas.instances() == instances

    replicas.yards.remove(first)
    replicas.etcd.kill(0)
    assert replicas.lease("2h") != lease
    assert len(replicas.instances()) == 2


def test_a_minute_without_etcd_ends_no_lease_and_deletes_no_node(replicas):
    lease = replicas.lease("30s")
    instances = replicas.instances()
    replicas.etcd.kill(0, 1, 2)
    time.sleep(60)
    assert not any(map(leads, replicas.yards))
    replicas.etcd.start(0, 1, 2)

    def renewed():
        answer = replicas.leader().http.post(f"/v1/leases/{lease}/renew")
        return answer.status_code != 503 and answer.json()

    assert eventually(renewed)["state"] == "active"
    assert replicas.instances() == instances != []
