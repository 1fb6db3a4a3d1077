"""What a command loads decides how soon it starts, and how much memory it takes."""

from pathlib import Path

import pytest

from tests.support.processes import nodeyard

HEAVY = {"fastapi", "uvicorn", "numpy", "openstack", "kubernetes", "nodeyard.server"}


def imported(*arguments, **how):
    report = nodeyard(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}, **how).stderr
    return {line.rpartition("|")[2].strip() for line in report.splitlines()}


@pytest.mark.parametrize("command", ["--help", "lease list"])
def test_client_commands_load_no_server_numpy_or_cloud_library(yard, command):
    server = ("--url", yard.fake().start().url, "--token", yard.token) if " " in command else ()
    modules = imported(*server, *command.split())
    assert "typer" in modules
    assert not modules & HEAVY


def test_a_server_without_hosts_loads_no_numpy(yard):
    yard.fake().start().client.acquire("small")
    loaded = Path(f"/proc/{yard.server.pid}/maps").read_text()
    assert "pydantic_core" in loaded
    assert "numpy" not in loaded
