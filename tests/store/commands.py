"""`nodeyard store` and `migrate`, on every store. A subclass gives the fixture `store`, a URL."""

import json

from nodeyard.config.loading import load_store_settings
from nodeyard.store.factory import open_snapshot, open_store
from tests.support.docs import blocks_of
from tests.support.migrations import install
from tests.support.processes import ROOT, eventually

EXPORT = min(ROOT.glob("tests/fixtures/stores/*/export.jsonl"))
SANDBOX = {"driver": "fake", "options": {"directory": "cloud"}, "labels": {"small": {}}}


def content(yard):
    with open_snapshot(load_store_settings(yard.config), any_format=True) as store:
        return store.format_version, dict(store.read())


def serve(yard):
    yard.start()
    eventually(lambda: yard.http.get("/healthz").is_success)


class CommandSuite:
    def test_a_lease_moves_here_from_a_running_sqlite_store(self, yard, store):
        serve(yard.configure({"sandbox": SANDBOX}))
        lease = yard.client.acquire("small")
        yard.cli("store", "export", backup := yard.directory / "backup")
        assert backup.stat().st_mode & 0o777 == 0o600
        yard.kill()
        yard.state_dir.rename(yard.directory / "old")

        yard.configure({"sandbox": SANDBOX}, store=store)
        assert "there is no store" in yard.cli("store", "export", backup, status=1).stderr
        yard.cli("store", "import", backup)
        assert "already has records" in yard.cli("store", "import", backup, status=1).stderr
        serve(yard)
        again = yard.client.get_lease(lease.id)
        assert (again.state, again.nodes[0].id) == ("active", lease.nodes[0].id)
        status = yard.json("store", "status")
        assert (status["format"], status["counts"]["leases"]) == (1, 1)
        assert (status["leader"]["url"], status["leader"]["pid"]) == (yard.url, yard.server.pid)

    def test_the_documented_migration_changes_our_format_and_is_restored(self, yard, store):
        (source,) = blocks_of("docs/operating/migrations.md", "python")
        env = install(yard.directory, "rename", "RenameReason", source)
        yard.configure({}, store=store).cli("store", "import", EXPORT)
        before = content(yard)
        with open_store(load_store_settings(yard.config)):  # as a server leads
            assert "in use" in yard.cli("migrate", "rename", "--upgrade", env=env, status=1).stderr
            assert yard.json("migrate", "rename", "--upgrade", "--dry-run", env=env)["changed"] == 1
        assert "exactly one of" in yard.cli("migrate", "rename", env=env, status=2).stderr
        assert content(yard) == before
        assert yard.json("migrate", "rename", "--upgrade", env=env)["changed"] == 1
        version, records = content(yard)
        assert (version, json.loads(records["hosts/sandbox/h1"])["why"]) == (2, "repair")
        assert "has format 2" in yard.cli("store", "export", status=1).stderr
        yard.cli("migrate", "rename", "--restore", env=env)
        assert content(yard) == before
