import json
import socket
import subprocess
from contextlib import closing

import pytest
from etcd3gw.exceptions import ConnectionTimeoutError

from nodeyard.config.settings import Settings
from nodeyard.store import gateway as gateway_module
from nodeyard.store.base import StoreError
from nodeyard.store.etcd import EtcdSnapshot, EtcdStore
from nodeyard.store.factory import open_store
from nodeyard.store.gateway import Gateway, Unreachable, delete, encode, put
from tests.store.commands import CommandSuite
from tests.store.suite import StoreSuite
from tests.support.processes import eventually


class TestEtcd(StoreSuite, CommandSuite):
    @pytest.fixture
    def store(self, etcd_url):
        return etcd_url

    @pytest.fixture
    def settings(self, etcd_url):
        return Settings(store=etcd_url)


@pytest.mark.parametrize("writes", range(6))
def test_a_large_batch_cut_short_is_all_or_nothing_and_cleaned_up(gateway, writes):
    before = {"a": "stays", "n/000": "old", "z": "goes"}
    batch = {f"n/{number:03}": "v" for number in range(150)}
    with closing(EtcdStore(gateway)) as store:
        store.commit(before)
        write, left = store._write, iter(range(writes))
        store._write = lambda operations: (next(left), write(operations))
        with pytest.raises(StopIteration):
            store.commit(batch | {"z": None})
    expected = {"a": "stays"} | batch if writes >= 2 else before
    snapshot, asked = EtcdSnapshot(gateway), ["a", "n/000", "n/149", "z"]
    assert list(snapshot.read()) == sorted(expected.items())
    assert snapshot.get(asked) == {key: expected[key] for key in asked if key in expected}
    with closing(EtcdStore(gateway)) as store:
        assert not list(gateway.range(f"{gateway.prefix}/staged/".encode()))
        assert dict(store.read()) == expected


def test_a_deposed_leader_that_does_not_know_it_commits_nothing(gateway, monkeypatch):
    monkeypatch.setattr(EtcdStore, "leads", True)
    with closing(EtcdStore(gateway)) as old:
        gateway.swap({}, [delete(f"{gateway.prefix}/leader".encode())])
        with closing(EtcdStore(gateway)) as new:
            for _ in range(2):
                with pytest.raises(StoreError, match="no longer leads"):
                    old.commit({"a": "stale"})
            assert list(new.read()) == []


def test_an_idle_leader_notices_that_its_key_is_gone(gateway):
    with closing(EtcdStore(gateway)) as store:
        gateway.swap({}, [delete(f"{gateway.prefix}/leader".encode())])
        eventually(lambda: not store.leads)


def test_a_command_waits_out_the_lease_of_one_that_was_killed(etcd_url, gateway):
    with subprocess.Popen(["true"]) as dead:
        claim = json.dumps({"host": socket.gethostname(), "pid": dead.pid}).encode()
    lease = int(gateway.call("lease/grant", {"TTL": 2})["ID"])
    root = f"{gateway.prefix}/".encode()
    gateway.swap({}, [put(root + b"format", b"1"), put(root + b"leader", claim, lease)])
    with open_store(Settings(store=etcd_url)) as store:
        assert store.leads


@pytest.fixture
def lose(monkeypatch):
    """Make the next writes time out, whether or not they have `arrived`. Gives their bodies."""
    send, lost = gateway_module._send, []

    def lose(count, arrived):
        def lossy(client, path, body):
            if path != "kv/txn" or len(lost) == count:
                return send(client, path, body)
            lost.append(body)
            if arrived:
                send(client, path, body)
            raise ConnectionTimeoutError("timed out")

        monkeypatch.setattr(gateway_module, "_send", lossy)
        return lost

    return lose


@pytest.mark.parametrize("arrived", [True, False])
def test_a_write_that_times_out_is_made_once_by_the_next_endpoint(etcd, gateway, lose, arrived):
    member = f"127.0.0.1:{etcd.ports[0]}"
    with (
        closing(Gateway(f"etcd://{member},{member}{gateway.prefix}")) as two,
        closing(EtcdStore(two)) as store,
    ):
        lost = lose(1, arrived)
        store.commit({"a": "1"})
        key = encode(f"{gateway.prefix}/records/a".encode())
        (stored,) = gateway.call("kv/range", {"key": key})["kvs"]
        assert (len(lost), stored["version"]) == (1, "1")
        store.commit({"b": "2"})
        assert dict(store.read()) == {"a": "1", "b": "2"}


def test_a_write_that_was_given_up_cannot_arrive_after_the_next_read(gateway, lose):
    with closing(EtcdStore(gateway)) as store:
        lost = lose(1, arrived=False)
        with pytest.raises(Unreachable):
            store.commit({"a": "late"})
        assert list(store.read()) == []
        gateway.call("kv/txn", lost[0])
        assert list(store.read()) == []


def test_a_server_leaves_a_newer_format_untouched(etcd_url, gateway, yard):
    revision = gateway.swap({}, [put(key := f"{gateway.prefix}/format".encode(), b"2")])
    assert "has format 2" in yard.configure({}, store=etcd_url).cli("serve", status=1).stderr
    assert list(gateway.range(gateway.prefix.encode())) == [(key, b"2", revision)]
