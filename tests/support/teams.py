"""A server as a team has it, for the tests of the tools."""

import os
import secrets
import sys
from pathlib import Path


def serve_local_nodes(yard):
    labels = {name: {"memory": "256MiB"} for name in ("small", "large", "secret")}
    section = {"driver": "local", "idle-poll-interval": "0.2s", "labels": labels}
    return yard.configure({"here": section | {"admins-only": False}}).start()


def as_a_user(yard):
    """Return the variables that lead a tool to the server, with a user's token."""
    made = yard.http.post("/v1/tokens", json={"name": f"t{secrets.token_hex(4)}", "tenant": "dev"})
    return {"NODEYARD_URL": yard.url, "NODEYARD_TOKEN": made.json()["token"]}


def with_nodeyard_on_path():
    return {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
