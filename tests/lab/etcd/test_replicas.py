"""Two servers on a three-member etcd. With -s, the times of the failovers are printed."""

import http.client
import json
import signal
import time
from contextlib import ExitStack, closing

import pytest

from nodeyard.client import Client
from nodeyard.store.gateway import Gateway, delete, end_of
from nodeyard.util import state_files
from tests.support.etcd import Etcd
from tests.support.processes import PATIENCE, Yard, eventually, nodeyard

TOKEN = {"NODEYARD_TOKEN": "shared-token"}


class Replicas:
    def __init__(self, directory, etcd, opened, env=TOKEN):
        self.etcd, self.cloud, self.yards = etcd, directory / "cloud", []
        url = etcd.url(directory.name)
        self.gateway = opened.enter_context(closing(Gateway(url)))
        sandbox = {"driver": "fake", "options": {"directory": "../cloud"}, "labels": {"small": {}}}
        for name in "ab":
            (directory / name).mkdir()
            yard = opened.enter_context(closing(Yard(directory / name)))
            self.yards.append(yard.configure({"sandbox": sandbox}, store=url).start(env))
            self.roles()
        self.urls = ",".join(yard.url for yard in self.yards)
        token = self.yards[0].token
        self.client = opened.enter_context(Client(self.urls, token, patience=PATIENCE))

    def roles(self):
        leader = eventually(lambda: next(filter(leads, self.yards), None))
        return leader, next((yard for yard in self.yards if yard is not leader), None)

    def instances(self):
        return sorted(self.cloud.glob("instances/*"))

    def writers_since(self, revision):
        """Every write of a server rewrites the leader key, so its history names them all."""
        key = f"{self.gateway.prefix}/leader".encode()
        _, last = self.gateway.moment()
        claims = (self.gateway.get(key, each) for each in range(revision, last + 1))
        return {json.loads(claim.value)["pid"] for claim in claims if claim}


def leads(yard):
    return yard.http.get("/healthz").status_code == 200


def seconds_until(served, cause):
    began = time.monotonic()
    eventually(served)
    print(f"{cause}: service was back after {(seconds := time.monotonic() - began):.1f} s")
    return seconds


@pytest.fixture(scope="module")
def trio(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("trio"), 3) as etcd:
        yield etcd


@pytest.fixture
def replicas(tmp_path, trio):
    with ExitStack() as opened:
        opened.callback(trio.heal)
        yield Replicas(tmp_path, trio, opened)


def test_the_leader_is_killed_and_service_is_back_within_10_s(replicas):
    lease = replicas.client.acquire("small")
    instances = replicas.instances()
    leader, standby = replicas.roles()
    assert standby.http.get("/v1/leases").status_code == 503

    leader.kill()
    assert seconds_until(lambda: replicas.client.renew(lease.id), "killed") < 10
    listed = nodeyard("lease", "list", "--url", replicas.urls, "--json", env=TOKEN).stdout
    assert lease.id in listed
    assert replicas.client.get_lease(lease.id).state == "active"
    assert replicas.instances() == instances != []


def test_a_frozen_leader_that_wakes_after_it_was_replaced_commits_nothing(replicas):
    lease = replicas.client.acquire("small")
    instances = replicas.instances()
    old, new = replicas.roles()

    old.server.send_signal(signal.SIGSTOP)
    address = old.url.removeprefix("http://")
    with closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as waiting:
        headers = {"Authorization": f"Bearer {old.token}"}
        waiting.request("DELETE", f"/v1/leases/{lease.id}", headers=headers)
        seconds_until(lambda: leads(new), "frozen")
        _, revision = replicas.gateway.moment()
        old.server.send_signal(signal.SIGCONT)
        assert waiting.getresponse().status == 503
    eventually(lambda: "no longer leads" in old.log)
    assert replicas.client.renew(lease.id).state == "active"
    assert replicas.writers_since(revision) == {new.server.pid}

    new.server.terminate()
    seconds_until(lambda: leads(old), "stopped")
    assert new.server.wait() == 0
    assert replicas.client.get_lease(lease.id).state == "active"
    assert replicas.instances() == instances != []


@pytest.mark.parametrize("harm", ["kill", "freeze"])
def test_leasing_goes_on_without_one_member_of_etcd(replicas, harm):
    client, etcd = replicas.client, replicas.etcd
    first = client.acquire("small")
    # The worst member to lose: the servers talk to it, and the others must elect a new leader.
    etcd.make_leader(0)
    getattr(etcd, harm)(0)
    seconds_until(lambda: client.acquire("small"), f"{harm} a member")
    assert client.renew(first.id).state == "active"
    assert [each.state for each in client.leases()] == ["active"] * 2
    assert len(replicas.instances()) == 2


def test_a_minute_without_etcd_ends_no_lease_and_deletes_no_node(replicas):
    client, etcd = replicas.client, replicas.etcd
    with client.lease("small", ttl="20s") as held:
        silent = client.acquire("small", ttl="40s")
        instances = replicas.instances()
        etcd.kill(0, 1, 2)
        time.sleep(60)
        assert not any(map(leads, replicas.yards))
        etcd.heal()
        seconds_until(lambda: client.renew(silent.id), "etcd returned")
        assert [each.state for each in client.leases()] == ["active"] * 2
        assert replicas.instances() == instances
        assert (len(instances), held.lost) == (2, False)


def test_replicas_that_were_given_no_admin_token_share_one(tmp_path, etcd):
    with ExitStack() as opened:
        replicas = Replicas(tmp_path, etcd, opened, env={})
        first, second = replicas.yards
        eventually(lambda: state_files.read_token(second.state_dir) == first.token)
        first.server.terminate()
        assert replicas.client.acquire("small").state == "active"
        assert first.token not in second.log


def test_a_store_that_is_deleted_under_its_replicas_is_not_made_anew(replicas):
    replicas.client.acquire("small")
    root = f"{replicas.gateway.prefix}/".encode()
    replicas.gateway.call("kv/txn", {"success": [delete(root, end_of(root))]})
    for yard in replicas.yards:
        eventually(lambda yard=yard: "standing by: there is no store" in yard.log)
        assert yard.http.post("/v1/leases", json={"nodes": {"small": 1}}).status_code == 503
    assert len(replicas.instances()) == 1


def test_replicas_share_tokens_and_their_revocation(replicas):
    def status_for(yard, secret):
        return yard.http.get(
            "/v1/whoami", headers={"Authorization": f"Bearer {secret}"}
        ).status_code

    leader, standby = replicas.roles()
    made = (leader.http.post("/v1/tokens", json={"name": n, "tenant": "t"}) for n in "ab")
    kept, revoked = (reply.json()["token"] for reply in made)
    leader.http.delete("/v1/tokens/b").raise_for_status()
    leader.server.terminate()
    eventually(lambda: leads(standby))
    assert (status_for(standby, kept), status_for(standby, revoked)) == (200, 401)


def test_usage_is_counted_once_through_a_failover(replicas):
    client = replicas.client
    running = client.acquire("small")
    client.release(client.acquire({"small": 260}, metadata={"repo": "app"}).id)  # it fills a block
    eventually(lambda: len(list(client.nodes())) == 1)
    before = client.usage(by="metadata.repo").items[0]
    leader, standby = replicas.roles()
    leader.kill()
    eventually(lambda: leads(standby))
    client.release(running.id)
    assert client.usage(by="metadata.repo").items[0] == before
    total = client.usage().total
    assert (before.launches, total.launches, total.leases) == (260, 261, 2)
