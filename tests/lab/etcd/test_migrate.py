"""`nodeyard migrate eru` on a real etcd, which must be on the PATH."""

import json
import socket
import subprocess
from contextlib import suppress

import httpx
import pytest

from nodeyard.migrations.keyspace import Seen
from nodeyard.migrations.plain_etcd import PlainEtcd
from nodeyard.migrations.plugin import MigrationError
from tests.support.migrations import cluster
from tests.support.processes import NODEYARD, eventually, nodeyard


@pytest.fixture
def eru(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    urls = [f"--{what}-client-urls=http://{address}" for what in ("listen", "advertise")]
    command = ["etcd", "--data-dir=data", "--listen-peer-urls=http://127.0.0.1:0", *urls]

    def connect():
        with suppress(MigrationError):
            return PlainEtcd(f"etcd://{address}", "/eru", http)

    with (
        subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as server,
        httpx.Client(timeout=60, trust_env=False) as http,
    ):
        try:
            yield eventually(connect), f"etcd://{address}"
        finally:
            server.kill()


def chunks(items):
    items = list(items)
    return (items[start : start + 120] for start in range(0, len(items), 120))


def content(keys):
    return {k: seen.value for part in chunks(keys.walk("")) for k, seen in keys.get(part).items()}


def test_an_upgrade_of_several_pages_is_killed_resumed_and_restored(eru, tmp_path):
    keys, url = eru
    before = cluster(5, 1100) | {"/deploy/a/b/c/bad": "\udcff"}
    for part in chunks(before.items()):
        keys.swap({}, dict(part))
    journal = tmp_path / "journal"
    command = ("migrate", "eru", "--store", url, "--journal", str(journal), "--json")

    def run(*flags, status):
        done = nodeyard(*command, *flags, status=status)
        assert " 50%" in done.stderr
        return json.loads(done.stdout)

    assert run("--upgrade", "--dry-run", status=1)["changed"] == 1105
    assert not journal.exists()
    assert content(keys) == before
    with subprocess.Popen([*NODEYARD, *command, "--upgrade"], stdout=subprocess.DEVNULL) as first:
        eventually(lambda: keys.count("/resource/"))
        first.kill()
    report = run("--upgrade", status=1)
    assert report["changed"] + report["unchanged"] == 1105
    assert [each["key"] for each in report["records"]] == ["/eru/deploy/a/b/c/bad"]
    assert sum("engine_args" in value for value in content(keys).values()) == 3300
    assert run("--restore", status=0)["changed"] == 1105
    assert content(keys) == before

    seen = keys.get(["/node/n1"])
    assert keys.swap(seen | {"/new": Seen(None)}, {"/node/n1": "theirs"})
    assert not keys.swap(seen, {"/node/n1": "ours"})
    assert not keys.swap({"/node/n1": Seen(None)}, {"/node/n1": "ours"})
