"""Finding a running server, or starting a temporary one inside this process.

Other `nodeyard run` commands may use a temporary server. Each holds a shared lock on `runs.lock`,
and the server's process waits for an exclusive lock on that file before it stops.
"""

import fcntl
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING

from nodeyard.cli.failures import Failure, Interrupted
from nodeyard.cli.options import Target
from nodeyard.cli.output import remark
from nodeyard.client import APIError, Client
from nodeyard.store.base import StoreBusy
from nodeyard.util import state_files
from nodeyard.util.files import try_lock

if TYPE_CHECKING:
    from nodeyard.server import BackgroundServer

_START_SECONDS = 60.0
_QUIET_SECONDS = 3.0
_IDLE_SECONDS = 300.0


@contextmanager
def client_for(target: Target, *, may_host: bool = True) -> Iterator[tuple[Client, bool]]:
    """Yield a client, and whether its server is a temporary one."""
    with ExitStack() as opened:
        temporary = False
        if may_host and target.config and not target.url:
            temporary = _find_or_host(target.config, target.state_dir(), opened)
        client = opened.enter_context(target.connect())
        if temporary and not target.token and _is_unauthorized(client):
            # NODEYARD_TOKEN is meant for another server, so use this server's own admin token.
            own = replace(target, token=state_files.read_token(target.state_dir()))
            client = opened.enter_context(own.connect())
        yield client, temporary


def _is_unauthorized(client: Client) -> bool:
    try:
        client.whoami()
    except APIError as error:
        return error.code == "unauthorized"
    return False


def _find_or_host(path: Path, state_dir: Path, opened: ExitStack) -> bool:
    if (notice := state_files.find_server(state_dir)) and not notice.temporary:
        return False
    if notice is None:
        from nodeyard.config.loading import load_config

        load_config(path)  # validate first, so that a bad file leaves no directory behind
    state_dir.mkdir(0o700, parents=True, exist_ok=True)
    runs_lock = opened.enter_context((state_dir / "runs.lock").open("a"))
    fcntl.flock(runs_lock, fcntl.LOCK_SH)
    deadline = time.monotonic() + _START_SECONDS
    while (notice := state_files.find_server(state_dir)) is None:
        try:
            server = opened.enter_context(closing(_host(path)))
        except StoreBusy:  # another server is just starting or stopping
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)
        else:
            opened.callback(_shut_down, server, runs_lock, path)
            return True
    return notice.temporary


def _host(path: Path) -> "BackgroundServer":
    from nodeyard.config.loading import load_config
    from nodeyard.server import BackgroundServer, Server, StartError

    try:
        return BackgroundServer(Server(load_config(path), log_level=logging.ERROR, temporary=True))
    except StartError as error:
        raise Failure(str(error)) from None


def _shut_down(server: "BackgroundServer", runs_lock: IO[str], path: Path) -> None:
    if not try_lock(runs_lock):
        _wait_for_other_runs(runs_lock, path)
    server.release_temporary_leases()
    if server.wait_until_idle(_QUIET_SECONDS):
        return
    remark("waiting until the provider has deleted the node")
    if not server.wait_until_idle(_IDLE_SECONDS):
        remark(
            f"the node is not gone yet; the next `nodeyard run` or `serve` with {path} deletes it"
        )


def _wait_for_other_runs(runs_lock: IO[str], path: Path) -> None:
    # Close stdin and stdout: another run in the same shell pipeline may be waiting for them to end.
    sys.stdout.flush()
    with open(os.devnull, "r+b") as nothing:
        for descriptor in (0, 1):
            os.dup2(nothing.fileno(), descriptor)
    began, told = time.monotonic(), False
    try:
        while not try_lock(runs_lock):
            time.sleep(0.05)
            if not told and time.monotonic() - began > _QUIET_SECONDS:
                told = True
                remark(
                    f"done, but other runs still use this server; try `nodeyard serve -c {path}`"
                )
    except Interrupted:
        remark("stopping, which ends the commands of the other runs")
