"""`nodeyard migrate` on the plain keys of a real etcd, and its memory at size."""

import json
import os
import subprocess

import pytest

from nodeyard.config.loading import load_store_settings
from nodeyard.migrations.keyspace import Seen
from nodeyard.migrations.plain_etcd import PlainEtcd
from nodeyard.store.factory import open_store
from tests.support.migrations import cluster, install
from tests.support.processes import NODEYARD, eventually, nodeyard

SLACK_KIB = 2_500
# It reports its own peak, since a child's `ru_maxrss` starts from its parent's.
SHOUT = """
import atexit, sys
from pathlib import Path
from nodeyard.migrations.plugin import Migration

atexit.register(lambda: print(Path("/proc/self/status").read_text(), file=sys.stderr))

class Shout(Migration):
    walks = ("/",)

    def upgrade(self, key, values):
        return {key: values[key].upper()}

    downgrade = upgrade
"""


@pytest.fixture
def keys(gateway):
    return PlainEtcd(gateway)


def chunks(items):
    items = list(items)
    return (items[start : start + 120] for start in range(0, len(items), 120))


def content(keys):
    return {k: seen.value for part in chunks(keys.walk("")) for k, seen in keys.get(part).items()}


def test_an_upgrade_of_several_pages_is_killed_resumed_and_restored(keys, etcd_url, tmp_path):
    before = cluster(5, 1100) | {"/deploy/a/b/c/bad": "\udcff"}
    for part in chunks(before.items()):
        keys.swap({}, dict(part))
    journal = tmp_path / "journal"
    command = ("migrate", "eru", "--store", etcd_url, "--journal", str(journal), "--json")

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
    assert 0 < report["changed"] < 1105, "the kill did not come in the middle"
    assert [each["key"] for each in report["records"]] == [f"{keys.prefix}/deploy/a/b/c/bad"]
    assert sum("engine_args" in value for value in content(keys).values()) == 3300
    assert run("--restore", status=0)["changed"] == 1105
    assert content(keys) == before


def test_a_swap_fails_once_another_writer_has_been_there(keys):
    keys.swap({}, {"/node/n1": "first"})
    seen = keys.get(["/node/n1"])
    assert keys.swap(seen | {"/new": Seen(None)}, {"/node/n1": "theirs"})
    assert not keys.swap(seen, {"/node/n1": "ours"})
    assert not keys.swap({"/node/n1": Seen(None)}, {"/node/n1": "ours"})


def peak_kib(size, *arguments, env):
    command = ("migrate", "shout", "--upgrade", "--json", *arguments)
    done = nodeyard(*command, env=env, timeout=600)
    report = json.loads(done.stdout)
    assert (report["changed"], report["unchanged"]) == (size, 0)
    peak = int(done.stderr.partition("VmHWM:")[2].split()[0])
    print(f"{size:,} records: {peak:,} KiB at the peak")
    return peak


def records(size):
    """With keys so long that a list of 15,000 takes more than SLACK_KIB."""
    return {f"/{number:0200}": "a" for number in range(size)}


def test_memory_is_constant_on_etcd(keys, etcd_url, tmp_path):
    env = install(tmp_path, "shout", "Shout", SHOUT + "    etcd_prefix = '/shout'")

    def peak(size):
        for part in chunks(records(size).items()):
            keys.swap({}, {f"/{size}{key}": value for key, value in part})
        return peak_kib(size, "--store", f"{etcd_url}/{size}", env=env)

    assert peak(int(os.environ.get("RECORDS", "20000"))) < peak(3_000) + SLACK_KIB


def test_memory_is_constant_for_100_000_records_in_sqlite(yard):
    env = install(yard.directory, "shout", "Shout", SHOUT)

    def peak(size):
        yard.configure({}, **{"state-dir": f"state-{size}"})
        with open_store(load_store_settings(yard.config)) as store:
            store.commit(records(size))
        return peak_kib(size, "-c", yard.config, env=env)

    assert peak(100_000) < peak(10_000) + SLACK_KIB
