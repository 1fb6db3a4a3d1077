"""A disk that is really full, and a store file that is really damaged."""

import errno
import random
import subprocess

import pytest

from nodeyard.client import Client
from tests.support.processes import PATIENCE, eventually


@pytest.fixture
def small_disk(yard):
    yard.state_dir.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", yard.state_dir], check=True)
    yield yard.state_dir
    subprocess.run(["umount", "--lazy", yard.state_dir], check=True)


def fill(path):
    with pytest.raises(OSError, match=rf"Errno {errno.ENOSPC}"):
        path.write_bytes(bytes(9 << 20))


def test_a_full_disk_refuses_changes_and_ends_no_lease(yard, small_disk):
    yard.fake().start()
    kept, asked = yard.client.acquire("small"), {}
    fill(small_disk / "filler")

    def is_refused():
        body = {"nodes": {"small": 1}, "key": f"job-{len(asked)}"}
        reply = asked[body["key"]] = yard.http.post("/v1/leases", json=body)
        assert reply.status_code in (201, 503)
        return reply.status_code == 503

    eventually(is_refused)
    assert "disk is full" in yard.log
    yard.kill()
    (small_disk / "filler").unlink()
    with Client(yard.restart().url, yard.token, patience=PATIENCE) as client:
        assert client.get_lease(kept.id).nodes == kept.nodes
        for key, reply in asked.items():
            lease = client.acquire("small", key=key)
            assert reply.status_code == 503 or lease.id == reply.json()["id"]
    assert len(yard.instances()) == 1 + len(asked)


def test_a_start_on_a_full_disk_is_refused_with_its_cause(yard, small_disk):
    yard.fake().start()
    kept = yard.client.acquire("small")
    yard.server.terminate()
    yard.server.wait()
    fill(small_disk / "filler")
    refusal = yard.cli("serve", status=1).stderr
    assert "full" in refusal or "No space" in refusal, refusal
    (small_disk / "filler").unlink()
    assert yard.start().client.get_lease(kept.id).nodes == kept.nodes


def test_a_damaged_store_is_refused_and_left_as_it_is(yard):
    yard.fake().start()
    kept = yard.client.acquire({"small": 50})
    yard.server.terminate()
    yard.server.wait()
    store = yard.state_dir / "nodeyard.db"
    sound, noise = store.read_bytes(), random.Random(1).randbytes(4096)
    for damaged in (b"", sound[:-5000], sound[:8192], sound[:8192] + noise + sound[12288:]):
        store.write_bytes(damaged)
        refusal = yard.cli("serve", status=1).stderr
        assert str(store) in refusal
        assert "damaged" in refusal or "malformed" in refusal, refusal
        assert (store.read_bytes(), len(yard.instances())) == (damaged, 50)
    store.write_bytes(sound)
    assert yard.start().client.get_lease(kept.id).nodes == kept.nodes
