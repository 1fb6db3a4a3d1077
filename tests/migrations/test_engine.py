"""Whole runs on a stand-in for etcd."""

import json
import os
import tracemalloc
from collections import Counter
from contextlib import suppress

import pytest

from nodeyard.migrations.eru import Eru
from nodeyard.migrations.journal import Journal
from nodeyard.migrations.keyspace import TRANSACTION_BYTES, Seen
from nodeyard.migrations.plugin import Migration, MigrationError
from nodeyard.migrations.runner import running
from tests.support.migrations import StandIn, cluster, node, parsed, workload

W1 = "/deploy/app/run/n1/w1"


class Killed(BaseException):
    pass


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "deep" / "journal"


@pytest.fixture
def run(folder):
    def run(store, action, migration=None, folder=folder, **how):
        """Return the counts, and the causes of failures by key."""
        counts, causes = Counter(), {}
        journal = Journal(folder, "eru", store.identity)
        with running(migration or Eru(), action, store, journal, **how) as work:
            for outcome in work.outcomes:
                counts[outcome.result] += 1
                if outcome.cause:
                    causes[outcome.key] = outcome.cause
        return counts, causes

    return run


def once(action):
    pending = [action]
    return lambda changes: pending and pending.pop()()


def test_a_dry_run_writes_nothing_and_the_real_one_skips_nothing(run, tmp_path):
    store = StandIn(before := cluster(2, 3))
    assert run(store, "upgrade", dry_run=True)[0]["changed"] == 5
    assert store.items == before
    assert not list(tmp_path.iterdir())
    assert run(store, "upgrade")[0]["changed"] == 5
    after = dict(store.items)
    assert run(store, "restore", dry_run=True)[0]["changed"] == 5
    assert store.items == after


def test_old_values_are_synced_before_a_record_changes_in_one_transaction(run, folder, monkeypatch):
    store, synced, written = StandIn(before := cluster(0, 90)), {}, []

    def fsync(_):
        for path in folder.glob("*.jsonl"):
            for line in path.read_text().splitlines()[1:]:
                synced.update(json.loads(line)["old"])

    def check(changes):
        assert all(synced.get(key) == before[key] for key in changes)
        assert set(Counter(key.rpartition("/")[2] for key in changes).values()) == {3}
        written.extend(changes)

    monkeypatch.setattr(os, "fsync", fsync)
    store.before_swap = check
    run(store, "upgrade")
    assert sorted(written) == sorted(before)
    assert [path.stat().st_mode & 0o777 for path in folder.iterdir()] == [0o600]


def test_nothing_changes_if_the_journal_cannot_be_written(run, folder, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    folder.mkdir(parents=True)
    monkeypatch.setattr(os, "fsync", full)
    store = StandIn(workload())
    with pytest.raises(MigrationError, match=r"cannot write the journal .* No space"):
        run(store, "upgrade")
    assert store.items == workload()


def test_a_record_that_changes_meanwhile_is_read_again(run):
    store, theirs = StandIn(cluster(0, 3)), workload(memory_limit=9)
    store.before_swap = once(lambda: store.items.update(theirs))
    assert run(store, "upgrade")[0]["changed"] == 3
    assert parsed(store.items)[W1]["engine_args"]["memory"] == 9
    assert not run(store, "restore")[1]
    assert store.items == cluster(0, 3) | theirs


def test_a_record_that_is_deleted_meanwhile_stays_deleted(run):
    store = StandIn(workload())
    store.before_swap = once(store.items.clear)
    assert not run(store, "upgrade")[1]
    assert not store.items


def test_one_that_never_holds_still_fails_and_the_rest_go_on(run):
    store, turns = StandIn(cluster(0, 3)), iter(range(99))
    store.before_swap = lambda _: store.items.update(workload(memory_limit=next(turns)))
    counts, causes = run(store, "upgrade")
    assert (counts["changed"], list(causes)) == (2, [W1])
    assert "another writer" in causes[W1]


def test_large_records_go_in_transactions_that_etcd_takes(run):
    sizes = []
    store = StandIn(workload("w1", env="x" * 400_000))
    for name in "abc":
        store.items |= workload(name, env="x" * 200_000)
    store.before_swap = lambda changes: sizes.append(sum(map(len, changes.values())))
    counts, causes = run(store, "upgrade")
    assert counts["changed"] == 3
    assert max(sizes) < TRANSACTION_BYTES
    assert causes == {W1: "its new values take over 1 MiB together"}


@pytest.mark.parametrize("moment", ["before_swap", "after_swap"])
@pytest.mark.parametrize("actions", [["upgrade"], ["upgrade", "downgrade"], ["upgrade", "restore"]])
def test_killed_at_every_transaction_it_ends_as_if_it_had_not_been(run, tmp_path, moment, actions):
    calm, store = StandIn(cluster(35, 45)), StandIn(cluster(35, 45))
    for action in actions:
        before = dict(store.items)
        run(calm, action, folder=tmp_path / "calm")
        for survived in range(9):
            turns = iter(range(99))

            def kill(_, turns=turns, survived=survived):
                if next(turns) == min(survived, 1):
                    raise Killed

            setattr(store, moment, kill)
            with suppress(Killed):
                assert not run(store, action)[1]
                break
        assert 0 < survived < 8
        assert store.items == calm.items
    setattr(store, moment, lambda _: None)
    assert not run(store, "restore")[1]
    assert store.items == (before if action == "downgrade" else cluster(35, 45))


@pytest.mark.parametrize("kept", [0, 20, 300, -1])
def test_a_torn_journal_line_does_no_harm(run, folder, kept):
    def kill():
        raise Killed

    store = StandIn(cluster(2, 2))
    store.before_swap = once(kill)
    with pytest.raises(Killed):
        run(store, "upgrade")
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:kept])
    assert run(store, "upgrade")[0]["changed"] == 4
    assert not run(store, "restore")[1]
    assert store.items == cluster(2, 2)


def test_up_down_and_up_again_with_one_journal(run):
    store = StandIn(cluster(2, 2))
    for action in ("upgrade", "downgrade"):
        assert run(store, action)[0]["changed"] == 4
    store.items |= node(memcap=1)
    older = dict(store.items)
    assert run(store, "upgrade")[0]["changed"] == 4
    assert parsed(store.items)["/resource/cpumem/n1"]["usage"]["memory"] == 7999
    assert run(store, "restore")[0] == {"changed": 4}
    assert run(store, "restore")[0] == {"unchanged": 4}
    assert store.items == older


def test_a_restore_reports_later_changes_and_leaves_them(run):
    store = StandIn(cluster(2, 2))
    run(store, "upgrade")
    store.items["/resource/cpumem/n1"] = "{}"
    del store.items["/workloads/w1"]
    later = {key: value for key, value in store.items.items() if key.endswith("1")}
    _, causes = run(store, "restore")
    assert "/resource/cpumem/n1 was changed after" in causes.pop("/node/web:pod/n1")
    assert "/workloads/w1 was deleted after" in causes.pop(W1)
    assert not causes
    assert store.items == cluster(1, 1) | later


def test_a_damaged_journal_restores_nothing(run, folder):
    store = StandIn(cluster(1, 2))
    run(store, "upgrade")
    after, (path,) = dict(store.items), folder.iterdir()
    path.write_text(path.read_text().replace("8000", "8001", 1))
    with pytest.raises(MigrationError, match=r"line 2 of .* is damaged"):
        run(store, "restore")
    assert store.items == after


def test_a_journal_serves_its_own_store_and_one_run_at_a_time(run, folder):
    store = StandIn(node())
    run(store, "upgrade")
    store.identity = "another"
    with pytest.raises(MigrationError, match="no journal of eru on another, only of eru on a st"):
        run(store, "restore")
    with Journal(folder, "eru", "").locked(), pytest.raises(MigrationError, match="is using"):
        run(store, "downgrade")


class Mark(Migration):
    walks = ("k",)

    def upgrade(self, key, values):
        return {key: values[key].upper()}

    def downgrade(self, key, values):
        return {"stray" if key == "k1" else key: str(1 // int(key[1:]))}


def test_a_faulty_plugin_fails_only_the_records_that_it_trips_over(run):
    store = StandIn({"k0": "a", "k1": "a", "k2": "a"})
    _, causes = run(store, "downgrade", Mark())
    assert causes["k0"].startswith("ZeroDivisionError")
    assert "writes stray" in causes["k1"]
    assert store.items == {"k0": "a", "k1": "a", "k2": "0"}


def test_memory_does_not_grow_with_the_records(run, tmp_path):
    class Endless(StandIn):
        """It keeps nothing, so all that is held is the engine's."""

        def count(self, prefix):
            return self.size

        def walk(self, prefix):
            return (f"k{number:09}" for number in range(self.size))

        def get(self, keys):
            return dict.fromkeys(keys, Seen(self.value))

        def swap(self, seen, changes):
            return True

    def peak(size):
        store = Endless({})
        store.size = size
        tracemalloc.start()
        try:
            for action, store.value in (("upgrade", "a"), ("restore", "A")):
                assert run(store, action, Mark(), tmp_path / str(size))[0] == {"changed": size}
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few = peak(360)
    assert peak(3000) < few + 2640 * 30  # a list of the keys alone would take twice that
