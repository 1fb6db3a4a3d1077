"""Tokens, tenants and TLS, from the command line."""

import json
import os
import re
import subprocess
from contextlib import suppress

from nodeyard.client import Client
from tests.support.certificates import secure
from tests.support.processes import NODEYARD, PATIENCE, nodeyard


def test_an_admin_lets_a_user_in_over_tls_and_shuts_them_out(yard):
    here = {"driver": "local", "admins-only": False, "labels": {"small": {}}}
    ci = {"limits": {"instances": 3}, "longest-lease": "30m"}
    authority = secure(yard.configure({"here": here}, tenants={"ci": ci}))
    yard.start().client.acquire("small")
    assert "needs --tenant" in yard.cli("token", "create", "job", status=2).stderr
    made = yard.cli("token", "create", "job", "--tenant", "ci", "--ttl", "90d")
    secret = made.stdout.strip()
    assert "shown once" in made.stderr
    assert secret not in made.stderr
    assert re.search(r"job +user +ci .* admin +in (89|90)d", yard.cli("token", "list").stdout)

    def user(*arguments, **how):
        env = {"NODEYARD_URL": yard.url, "NODEYARD_TOKEN": secret}
        return nodeyard(*arguments, env=env, **how)

    assert "--ca or NODEYARD_CA" in user("whoami", status=1).stderr
    assert json.loads(user("whoami", "--ca", authority, "--json").stdout)["tenant"] == "ci"
    # The usual hold of an hour would be longer than the tenant's longest lease.
    failed = user("--ca", authority, "run", "--hold-on-failure", "small", "--", "false", status=1)
    assert "is held for 30m" in failed.stderr
    status = user("--ca", authority, "status").stdout
    assert re.search(r"Tenant: +ci, .*\nUsed: +1/3 instances.*\n.*\nNodes: +1 held\n", status)
    assert user("--ca", authority, "web").stdout.startswith(f"{yard.url}/#sign-in=")

    assert re.search(r"ci +1 +100 +30m +no +\(all\) +0 +1/3", yard.cli("tenant", "list").stdout)
    _, row = yard.cli("node", "list", "--tenant", "ci").stdout.splitlines()
    assert row.split()[1:3] == ["held", "ci"]
    assert re.search(r"lease\.\w+ +l-\S+ +ci +job ", yard.cli("events", "--tenant", "ci").stdout)
    assert "TENANT" not in yard.cli("lease", "list").stdout
    yard.cli("token", "revoke", "job")
    assert "token" in user("--ca", authority, "whoami", status=1).stderr


def on_a_terminal(yard, *arguments):
    ours, theirs = os.openpty()
    env = os.environ | {"COLUMNS": "100", "TERM": "xterm", "NO_COLOR": ""}
    command = [*NODEYARD, "-c", yard.config, *arguments]
    with open(ours, "rb", buffering=0) as screen:
        with open(theirs, "wb") as end:
            subprocess.run(command, stdout=end, stderr=end, env=env, timeout=PATIENCE, check=False)
        shown = b""
        with suppress(OSError):  # how a terminal says that its other end is closed
            while data := screen.read(4096):
                shown += data
    return shown.decode().replace("\r\n", "\n")


def test_users_text_stays_text_on_a_terminal(yard):
    sly = "[red]\x1b]0;x\x07\x9b2J\r\u202e"
    client = yard.fake().start().client
    lease = client.acquire("small", metadata={sly: sly})
    node = client.hold_node(lease.nodes[0].id, reason=sly + " word" * 20)
    client.pause_provider("sandbox", reason=sly)
    for command in (
        ["lease", "show", lease.id],
        ["node", "list"],
        ["explain", node.id],
        ["status"],
        ["token", "revoke", sly],
        ["token", "create", "x", "--role", sly],
        # Typer echoes a mistyped option itself. It escapes controls, but no change of direction.
        ["lease", "list", f"--{sly[:-1]}"],
    ):
        shown = on_a_terminal(yard, *command)
        assert "[red]" in shown, command
        assert re.sub(r"\x1b\[\d+m|\n", "", shown).isprintable(), command
    table = on_a_terminal(yard, "node", "list")
    assert "\x1b[33mheld" in table
    assert max(map(len, re.sub(r"\x1b\[\d+m", "", table).splitlines())) <= 100
    assert table.count("word") == 20


def test_colleagues_can_tell_their_leases_apart(yard):
    yard.fake().start()
    secrets = [yard.client.create_token(name, tenant="dev").token for name in ("dev-1", "dev-2")]
    for secret in secrets:
        with Client(yard.url, secret) as client:
            last = client.acquire("small")
    listed = yard.cli("lease", "list", "--mine", "--token", secrets[1]).stdout.splitlines()
    assert [line.split()[:4] for line in listed[1:]] == [[last.id, "active", "dev", "dev-2"]]
