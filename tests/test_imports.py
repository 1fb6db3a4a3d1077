"""What a command loads decides how soon it starts, and how much memory it takes."""

import os
import subprocess
from pathlib import Path

from tests.support.processes import NODEYARD, PATIENCE

SERVERS = {"fastapi", "uvicorn", "numpy", "boto3", "openstack", "kubernetes", "nodeyard.server"}
SLOW = {"pydantic", "httpx", "urllib3", "urllib.request", "rich", "websockets", "asyncio"}
HEAVY = SERVERS | SLOW | {"tarfile", "importlib.metadata"}


def imported(*arguments, env=None):
    """Run the command with a terminal for its output, and return the modules that it loaded."""
    ours, theirs = os.openpty()
    with open(ours, "rb"), open(theirs, "wb") as terminal:
        report = subprocess.run(
            [*NODEYARD, *map(str, arguments)],
            env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"} | (env or {}),
            stdout=terminal,
            stderr=subprocess.PIPE,
            text=True,
            timeout=PATIENCE,
            check=True,
        ).stderr
    modules = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "typer" in modules
    return modules


def test_plain_commands_load_nothing_heavy(yard):
    yard.fake().start().client.acquire("small")
    found = {"NODEYARD_URL": yard.url, "NODEYARD_TOKEN": yard.token}
    assert not imported("--help") & (HEAVY | {"nodeyard.client"})
    assert not imported("-c", yard.config, "lease", "list") & HEAVY
    for command in ("lease list --json", "node list", "status", "stack list", "token list"):
        assert not imported(*command.split(), env=found) & (HEAVY | {"ruamel.yaml"})


def test_a_server_without_hosts_loads_no_numpy(yard):
    yard.fake().start().client.acquire("small")
    loaded = Path(f"/proc/{yard.server.pid}/maps").read_text()
    assert "pydantic_core" in loaded
    assert "numpy" not in loaded
