"""What operators do to a real server's state directory and shell, and what it must not cost."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from nodeyard.client import APIError, Client
from tests.support.processes import PATIENCE, Yard, eventually


def sandbox(place, cloud):
    return place.fake(options={"directory": str(cloud / "cloud")})


def stop(yard):
    yard.server.terminate()
    assert yard.server.wait(PATIENCE) == 0


def alarms(yard):
    return {alarm.code for alarm in yard.client.status().alarms}


def works(yard, token):
    return yard.http.get("/v1/whoami", headers={"Authorization": f"Bearer {token}"}).is_success


def remove_the_store(yard):
    for file in yard.state_dir.glob("nodeyard.db*"):
        file.unlink()


class Backup:
    """Each way makes a backup of a running server, and puts it back once that has stopped."""

    def __init__(self, yard, way):
        self.yard, self.way, self.file = yard, way, yard.directory / "backup"
        if way == "export":
            yard.cli("store", "export", self.file)
            return
        self.file.mkdir()
        shutil.copy(yard.state_dir / "admin-token", self.file)
        for mark in yard.state_dir.glob("last-commit.json") if way == "directory" else ():
            shutil.copy(mark, self.file)
        with (
            closing(sqlite3.connect(yard.state_dir / "nodeyard.db")) as source,
            closing(sqlite3.connect(self.file / "nodeyard.db")) as target,
        ):
            source.backup(target)

    def restore(self):
        if self.way == "export":
            remove_the_store(self.yard)
            self.yard.cli("store", "import", self.file)
        else:
            shutil.copytree(self.file, self.yard.state_dir, dirs_exist_ok=True)


@pytest.mark.parametrize("way", ["export", "file", "directory"])
def test_a_restore_expires_no_lease_and_lets_no_revoked_token_back_in(yard, way):
    client = yard.fake().start().client
    revoked, kept = (yard.new_token(name, tenant="red") for name in ("revoked", "kept"))
    lease = client.acquire("small", ttl="30s")
    backup = Backup(yard, way)
    client.renew(lease.id, ttl="7d")
    client.revoke_token("revoked")
    stop(yard)
    backup.restore()

    client = yard.start().client
    assert not works(yard, revoked)
    assert client.get_lease(lease.id).expires_at is None
    assert alarms(yard) == {"restored", "tokens-disabled"}
    assert "nodeyard token enable kept" in yard.cli("whoami", "--token", kept, status=1).stderr

    assert lease.id in yard.cli("store", "confirm", "--dry-run").stdout
    assert client.get_lease(lease.id).unconfirmed
    yard.cli("token", "revoke", "revoked")
    yard.cli("token", "enable", "--all")
    yard.cli("store", "confirm", "--grace", "2d")
    assert (works(yard, kept), works(yard, revoked), alarms(yard)) == (True, False, set())
    assert client.get_lease(lease.id).ttl_seconds == 2 * 86_400


@pytest.mark.parametrize("afterwards", ["nothing", "the server runs", "the directory is lost"])
def test_a_move_needs_no_further_step_unless_the_old_store_may_have_been_used(
    yard, tmp_path_factory, afterwards
):
    client = sandbox(yard, yard.directory).start().client
    token, lease = yard.new_token("ci", tenant="red"), client.acquire("small")
    stop(yard)
    yard.cli("store", "export", file := yard.directory / "move")
    if afterwards == "the server runs":
        yard.start().client.revoke_token("ci")
        stop(yard)
    elif afterwards == "the directory is lost":
        shutil.rmtree(yard.state_dir)

    with closing(Yard(tmp_path_factory.mktemp("new"))) as new:
        said = sandbox(new, yard.directory).cli("store", "import", file).stderr
        is_clean = afterwards == "nothing"
        assert ("counts as a backup" not in said) is is_clean
        assert works(new.start(), token) is is_clean
        assert (new.client.get_lease(lease.id).expires_at is not None) is is_clean
        if is_clean:
            assert alarms(yard.start()) == {"store-copy"}


@pytest.fixture
def copy(yard, tmp_path_factory):
    with closing(Yard(tmp_path_factory.mktemp("copy"))) as place:
        yield sandbox(place, yard.directory)


def copy_while_served(yard, copy):
    """Drafts are left out, since the server may rename one between the listing and the copy."""
    shutil.copytree(yard.state_dir, copy.state_dir, ignore=shutil.ignore_patterns("*.new"))


def test_a_copy_touches_nothing_until_it_is_promoted(yard, copy):
    lease = sandbox(yard, yard.directory).start().client.acquire("small")
    copy_while_served(yard, copy)
    for _ in range(2):
        with pytest.raises(APIError, match="nodeyard store promote") as refusal:
            copy.start().client.release(lease.id)
        assert (refusal.value.code, alarms(copy)) == ("store-copy", {"store-copy"})
        stop(copy)
    assert "store is a copy" in copy.cli("run", "small", "--", "true", status=125).stderr
    assert len(yard.instances()) == 1

    stop(yard)
    copy.start().cli("store", "promote")
    assert alarms(copy) == {"restored"}
    assert "not a copy" in copy.cli("store", "promote", status=1).stderr
    copy.kill()
    copy.start().client.release(lease.id)
    eventually(lambda: not yard.instances())


def test_a_copy_and_its_original_are_never_both_real(yard, copy):
    sandbox(yard, yard.directory).start().client.acquire("small")
    copy_while_served(yard, copy)
    for _ in range(2):
        assert "still running on the original" in copy.cli("store", "promote", status=1).stderr
    assert alarms(copy.start()) == {"store-copy"}

    stop(yard)
    copy.cli("store", "promote")
    assert alarms(yard.start()) == {"store-copy"}


def test_a_copy_that_is_current_can_be_promoted_with_no_server_running(yard, copy):
    token = sandbox(yard, yard.directory).start().new_token("ci", tenant="red")
    stop(yard)
    shutil.copytree(yard.state_dir, copy.state_dir)
    copy.cli("store", "promote", "--current")
    assert (works(copy.start(), token), alarms(copy)) == (True, set())


def test_a_copy_of_a_running_server_that_kept_no_stamp_is_seen_too(yard, copy):
    sandbox(yard, yard.directory).start().client.acquire("small")
    yard.kill()
    with closing(sqlite3.connect(yard.state_dir / "nodeyard.db")) as db, db:
        db.execute("DELETE FROM records WHERE key = 'provenance'")  # as release 0.1.0 has it
    (yard.state_dir / "last-commit.json").unlink(missing_ok=True)
    shutil.copytree(yard.state_dir, copy.state_dir)
    assert (alarms(copy.start()), alarms(yard.start())) == ({"store-copy"}, set())


def test_a_restart_at_another_path_and_under_another_owner_needs_no_step(yard, copy):
    lease = sandbox(yard, yard.directory).start().client.acquire("small")
    yard.kill()
    yard.state_dir.rename(copy.state_dir)
    for file in copy.state_dir.iterdir():
        shutil.chown(file, file.owner())
    assert alarms(copy.start()) == set()
    assert copy.client.get_lease(lease.id).expires_at


def test_a_lone_run_leaves_the_leases_and_holds_of_others_alone(yard):
    cloud = {"driver": "fake", "options": {"directory": "cloud"}, "labels": {"vm": {}}}
    here = {"driver": "local", "labels": {"small": {"memory": "256MiB"}}}
    client = yard.configure({"cloud": cloud, "here": here}).start().client
    leased, held = client.acquire("vm", ttl="9s"), client.acquire("vm")
    client.hold_node(held.nodes[0].id, reason="to look at", ttl="9s")
    client.release(held.id)
    stop(yard)
    # Longer than the time that holders get to come back after a start.
    yard.cli("run", "small", "--", "sleep", "12")
    client = yard.start().client
    assert client.renew(leased.id).state == "active"
    assert client.get_node(held.nodes[0].id).state == "held"


def test_a_server_whose_state_directory_is_deleted_acknowledges_nothing_more(yard, tmp_path):
    lease = yard.fake().start({"TMPDIR": str(tmp_path)}).client.acquire("small")
    shutil.rmtree(yard.state_dir)
    assert yard.http.post("/v1/leases", json={"nodes": {"small": 1}}).status_code == 503
    assert yard.http.get("/healthz").status_code == 503
    refusal = "refusing requests because the store cannot be used: .* deleted"
    eventually(lambda: re.search(refusal, yard.log))
    (rescued,) = eventually(lambda: re.findall(r"its records are saved in (\S+):", yard.log))
    stop(yard)

    yard.cli("store", "import", "--current", Path(rescued))
    yard.start().client.release(lease.id)
    eventually(lambda: not yard.instances())


def test_a_users_token_in_the_servers_shell_stays_a_users(yard):
    env = {"NODEYARD_TOKEN": yard.local().start().new_token("alice", tenant="red")}
    stop(yard)
    yard.start(env)
    with Client(yard.url, env["NODEYARD_TOKEN"]) as client:
        assert (client.whoami().name, client.whoami().role) == ("alice", "user")
    assert yard.json("whoami")["role"] == "admin"
    assert "the server ignores it" in yard.log


def test_a_lone_run_works_in_a_shell_that_has_another_servers_token(yard):
    done = yard.local().cli("run", "small", "--", "echo", "hi", env={"NODEYARD_TOKEN": "ny_abc"})
    assert done.stdout == "hi\n"


def test_a_member_that_binds_its_labels_cores_is_applied_and_harms_nobody(yard):
    client = yard.local().start().client
    member = {"label": "small", "resources": {"cpumem": {"bind": True}}}
    file = yard.directory / "stack.json"
    file.write_text(json.dumps({"name": "shop", "nodes": {"db": member}}))
    yard.cli("stack", "apply", file)
    assert (client.get_stack("shop").state, alarms(yard)) == ("ready", set())
