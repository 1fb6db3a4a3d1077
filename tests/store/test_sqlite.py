import sqlite3
from contextlib import closing

import pytest

from nodeyard.store.base import StoreBusy, StoreError
from nodeyard.store.sqlite import SQLiteStore


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "store.db"
    with closing(SQLiteStore(path)) as store:
        store.commit({"b/1": "x", "a/2": "y", "a/1": "é"})
    return path


def test_what_was_committed_is_read_back_by_prefix_and_in_order(path):
    with closing(SQLiteStore(path)) as store:
        store.commit({"a/2": None, "a/3": "z", "never": None})
        assert list(store.read("a/")) == [("a/1", "é"), ("a/3", "z")]
        assert len(list(store.read())) == 3


def test_it_runs_in_wal_mode_and_fully_synced(path):
    with closing(SQLiteStore(path)) as store:
        modes = [
            store._db.execute(f"PRAGMA {x}").fetchone() for x in ("journal_mode", "synchronous")
        ]
    assert modes == [("wal",), (2,)]


def test_a_batch_that_fails_half_way_changes_nothing(path):
    with closing(SQLiteStore(path)) as store:
        before = list(store.read())
        with pytest.raises(StoreError):
            store.commit({"a/1": "changed", "a/9": object()})
        assert list(store.read()) == before
        store.commit({"a/9": "fine"})


def test_a_second_opener_is_refused_under_any_name_until_the_first_closes(path, tmp_path):
    alias = tmp_path / "alias.db"
    alias.symlink_to(path)
    with closing(SQLiteStore(path)), pytest.raises(StoreBusy, match="another Nodeyard server"):
        SQLiteStore(alias)
    SQLiteStore(alias).close()


def test_a_newer_format_is_refused_untouched(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="has format 2, and this release reads format 1"):
        SQLiteStore(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("keep", [0, 50, 4096, 5000, 8191])
def test_a_truncated_file_is_refused_and_not_replaced(path, keep):
    content = path.read_bytes()[:keep]
    path.write_bytes(content)
    with pytest.raises(StoreError, match=path.name):
        SQLiteStore(path)
    assert path.read_bytes() == content


def test_a_page_that_was_zeroed_is_refused(path):
    path.write_bytes(path.read_bytes()[:5000].ljust(8192, b"\0"))
    with pytest.raises(StoreError, match="damaged"):
        SQLiteStore(path)


def test_another_programs_database_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as db:
        db.execute("CREATE TABLE t (x)")
    with pytest.raises(StoreError, match="not a Nodeyard store"):
        SQLiteStore(tmp_path / "other.db")
