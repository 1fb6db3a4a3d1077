"""What every store must do. A subclass gives the fixture `settings`."""

import os
from collections import Counter

import pytest

from nodeyard.migrations.journal import Journal
from nodeyard.migrations.plugin import Migration
from nodeyard.migrations.runner import running
from nodeyard.migrations.targets import OwnStore
from nodeyard.store.base import StoreBusy, StoreError
from nodeyard.store.factory import open_snapshot, open_store


class Killed(BaseException):
    pass


class Shout(Migration):
    walks = ("k",)
    formats = (1, 2)

    def __init__(self, fatal=None):
        self.fatal = fatal

    def upgrade(self, key, values):
        if key == self.fatal:
            raise Killed
        return {key: values[key].upper()}

    def downgrade(self, key, values):
        return {key: values[key].lower()}


class StoreSuite:
    def test_some_prefixes_can_be_left_unread(self, settings):
        kept, left_out = ["a", "b", "b-1/1", "b0", "c/1", "é"], ["b/", "b/1", "b/é", "d/1"]
        with open_store(settings) as store:
            store.commit({"b/large": "x" * 600_000} | dict.fromkeys(kept + left_out, "v"))
            assert [key for key, _ in store.read_except(["d/", "b/"])] == kept
            store.commit({"b/large": "small"})
            assert store.get(["b/large", "b/1", "none"]) == {"b/large": "small", "b/1": "v"}

    def test_commits_outlive_the_store_and_are_read_by_prefix_in_order(self, settings):
        with open_store(settings) as store:
            store.commit({"b/1": "", "a/2": "y", "a/10": "x", "a/1": "é"})
            store.commit({"a/2": None, "never": None})
        with open_store(settings) as store:
            assert list(store.read("a/")) == [("a/1", "é"), ("a/10", "x")]
            assert list(store.read("a/", "a/10")) == [("a/10", "x")]
            assert list(store.read("b", "a")) == [("b/1", "")]
            assert store.get(["a/1", "a/2", "b/1"]) == {"a/1": "é", "b/1": ""}

    def test_a_batch_and_a_value_may_be_large(self, settings):
        records = {f"n/{number:04}": "v" for number in range(600)} | {"big": "é" * 1_000_000}
        with open_store(settings) as store:
            store.commit(records)
            assert dict(store.read()) == records
            assert store.get(["big"]) == {"big": records["big"]}
            store.commit({"big": "small"})
            assert list(store.read("big")) == [("big", "small")]

    def test_a_large_value_of_an_earlier_leader_shrinks_whole(self, settings):
        with open_store(settings) as store:
            store.commit(dict.fromkeys(("read", "unread"), "é" * 300_000))
        with open_store(settings) as store:
            store.commit({"unread": "small"})
            assert len(dict(store.read())) == 2
            store.commit({"read": "small"})
            assert dict(store.read()) == {"read": "small", "unread": "small"}

    def test_one_leads_at_a_time_and_closing_hands_over_at_once(self, settings):
        with open_store(settings), pytest.raises(StoreBusy, match="in use"), open_store(settings):
            pass
        with open_store(settings) as store:
            assert store.leads

    def test_a_snapshot_names_the_leader_and_no_page_shows_a_later_commit(self, settings):
        before = {f"n/{number:04}": "1" for number in range(600)}
        with open_store(settings) as store:
            store.commit(before)
            with open_snapshot(settings) as snapshot:
                items = snapshot.read()
                first = next(items)
                store.commit({"n/0598": "2", "n/0599": None, "z": "2"})
                assert dict([first, *items]) == before
                assert snapshot.get(["n/0598", "z"]) == {"n/0598": "1"}
                assert snapshot.leader().pid == os.getpid()
        with open_snapshot(settings) as snapshot:
            assert (snapshot.leader(), snapshot.format_version) == (None, 1)

    def test_a_missing_store_does_not_pass_for_an_empty_one(self, settings):
        for opening in (open_store(settings, create=False), open_snapshot(settings)):
            with pytest.raises(StoreError, match="there is no store at"), opening:
                pass

    def test_a_change_of_format_that_is_cut_short_is_refused_then_resumed(self, settings, tmp_path):
        before = {f"k{number:04}": "a" for number in range(1100)} | {"other": "a"}
        with open_store(settings) as store:
            store.commit(before)

        def migrate(action, fatal=None):
            with open_store(settings, any_format=True) as store:
                journal = Journal(tmp_path / "journal", "shout", store.identity)
                with running(Shout(fatal), action, OwnStore(store), journal) as work:
                    return work.total, Counter(each.result for each in work.outcomes)

        def assert_refused(cause):
            for opening in (open_store(settings), open_snapshot(settings)):
                with pytest.raises(StoreError, match=cause), opening:
                    pass

        with pytest.raises(Killed):
            migrate("upgrade", fatal="k0200")
        assert_refused("part-way to or from format 2")
        assert migrate("upgrade") == (1100, {"unchanged": 120, "changed": 980})
        assert_refused("has format 2, and this release reads format 1")
        assert migrate("restore") == (1100, {"changed": 1100})
        with open_snapshot(settings) as snapshot:
            assert dict(snapshot.read()) == before
