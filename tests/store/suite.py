"""What every store must do. A subclass gives the fixture `settings`."""

from contextlib import closing

import pytest

from nodeyard.store.base import StoreBusy
from nodeyard.store.opening import open_snapshot, open_store


class StoreSuite:
    def test_commits_outlive_the_store_and_are_read_by_prefix_in_order(self, settings):
        with closing(open_store(settings)) as store:
            store.commit({"b/1": "", "a/2": "y", "a/10": "x", "a/1": "é"})
            store.commit({"a/2": None, "never": None})
        with closing(open_store(settings)) as store:
            assert list(store.read("a/")) == [("a/1", "é"), ("a/10", "x")]
            assert list(store.read("b")) == [("b/1", "")]

    def test_a_batch_and_a_value_may_be_large(self, settings):
        records = {f"n/{number:04}": "v" for number in range(600)} | {"big": "é" * 1_000_000}
        with closing(open_store(settings)) as store:
            store.commit(records)
            assert dict(store.read()) == records
            store.commit({"big": "small"})
            assert list(store.read("big")) == [("big", "small")]

    def test_one_leads_at_a_time_and_closing_hands_over_at_once(self, settings):
        with closing(open_store(settings)), pytest.raises(StoreBusy):
            open_store(settings)
        with closing(open_store(settings)) as store:
            assert store.leads

    def test_a_snapshot_names_the_leader_and_sees_no_later_commit(self, settings):
        with closing(open_store(settings)) as store:
            store.commit({"a": "1"})
            with open_snapshot(settings) as snapshot:
                store.commit({"a": "2", "b": "2"})
                assert list(snapshot.read()) == [("a", "1")]
                assert snapshot.leader.startswith("process ")
        with open_snapshot(settings) as snapshot:
            assert (snapshot.leader, snapshot.format_version) == (None, 1)
