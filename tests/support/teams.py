"""A server as a team has it, for the tests of the tools."""

import os
import sys
from pathlib import Path


def serve_local_nodes(yard, **settings):
    labels = {name: {"memory": "256MiB"} for name in ("small", "large", "secret")}
    section = {"driver": "local", "idle-poll-interval": "0.2s", "labels": labels}
    return yard.configure({"here": section | settings}).start()


def as_a_user(yard):
    """Return the variables that lead a tool to the server, with a user's token."""
    return {"NODEYARD_URL": yard.url, "NODEYARD_TOKEN": yard.token}


def with_nodeyard_on_path():
    return {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
