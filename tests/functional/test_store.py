"""`nodeyard store`, and the documented migration of our own store."""

import json
import sqlite3
from contextlib import closing

from nodeyard.store.sqlite import SQLiteStore
from tests.support.docs import blocks_of
from tests.support.processes import ROOT

EXPORT = min(ROOT.glob("tests/fixtures/stores/*/export.jsonl"))


def content(yard):
    with closing(sqlite3.connect(yard.state_dir / "nodeyard.db")) as db:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        return version, dict(db.execute("SELECT * FROM records"))


def test_a_lease_outlives_an_export_of_the_running_store_and_an_import(yard):
    yard.fake().start()
    lease = yard.http.post("/v1/leases?wait=60", json={"nodes": {"small": 1}}).json()
    status = yard.json("store", "status")
    assert (status["format"], status["leader"], status["counts"]["leases"]) == (1, yard.url, 1)
    yard.cli("store", "export", backup := yard.directory / "backup")
    assert backup.stat().st_mode & 0o777 == 0o600
    yard.kill()
    assert "already has records" in yard.cli("store", "import", backup, status=1).stderr
    yard.state_dir.rename(yard.directory / "old")
    yard.cli("store", "import", backup)
    again = yard.start().http.get(f"/v1/leases/{lease['id']}").json()
    assert (again["state"], again["nodes"][0]["id"]) == ("active", lease["nodes"][0]["id"])


def test_the_documented_migration_changes_our_format_and_is_restored(yard):
    (source,) = blocks_of("docs/migrations.md", "python")
    (info := yard.directory / "site" / "rename-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: rename\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[nodeyard.migrations]\nrename = rename:RenameReason\n")
    (info.parent / "rename.py").write_text(source)
    env = {"PYTHONPATH": str(info.parent)}
    yard.fake().cli("store", "import", EXPORT)
    with closing(SQLiteStore(yard.state_dir / "nodeyard.db")):  # as a server leads
        assert "in use" in yard.cli("migrate", "rename", "--upgrade", env=env, status=1).stderr
    before = content(yard)
    assert "exactly one of" in yard.cli("migrate", "rename", env=env, status=2).stderr
    assert yard.json("migrate", "rename", "--upgrade", env=env)["changed"] == 1
    version, records = content(yard)
    assert (version, json.loads(records["hosts/sandbox/h1"])["why"]) == (2, "repair")
    assert "has format 2" in yard.cli("store", "export", status=1).stderr
    yard.cli("migrate", "rename", "--restore", env=env)
    assert content(yard) == before
