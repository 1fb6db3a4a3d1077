"""Finding a server for `nodeyard run`, or hosting one for that command.

Other runs may join a hosted server. Each holds a shared lock on one file, and the host takes that
lock for itself before it stops, so nobody's server ends under them.
"""

import fcntl
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from nodeyard import statedir
from nodeyard.cli.failures import Failure, Interrupted
from nodeyard.cli.options import Target
from nodeyard.cli.output import remark
from nodeyard.client import Client
from nodeyard.store.base import StoreBusy

if TYPE_CHECKING:
    from nodeyard.server import BackgroundServer

_START_SECONDS = 60.0
_QUIET_SECONDS = 3.0
_TIDY_SECONDS = 300.0


@contextmanager
def client_for(target: Target) -> Iterator[tuple[Client, bool]]:
    """Yield a client, and whether its server lasts only as long as the runs that use it."""
    with ExitStack() as opened:
        temporary = False
        if target.config and not target.url:
            temporary = _find_or_host(target.config, opened)
        yield opened.enter_context(target.connect()), temporary


def _find_or_host(path: Path, opened: ExitStack) -> bool:
    from nodeyard.config.document import state_dir_of

    state_dir = state_dir_of(path, os.environ)
    if (notice := statedir.find_server(state_dir)) and not notice.temporary:
        return False
    if notice is None:
        from nodeyard.config.loading import load_config

        load_config(path)  # so that a bad file leaves no directory behind
    state_dir.mkdir(0o700, parents=True, exist_ok=True)
    guests = opened.enter_context((state_dir / "runs.lock").open("a"))
    fcntl.flock(guests, fcntl.LOCK_SH)
    give_up = time.monotonic() + _START_SECONDS
    while (notice := statedir.find_server(state_dir)) is None:
        try:
            server = opened.enter_context(closing(_host(path)))
        except StoreBusy:  # another server is just starting or stopping
            if time.monotonic() > give_up:
                raise
            time.sleep(0.1)
        else:
            opened.callback(_wind_up, server, guests, path)
            return True
    return notice.temporary


def _host(path: Path) -> "BackgroundServer":
    from nodeyard.config.loading import load_config
    from nodeyard.server import BackgroundServer, Server, StartError

    try:
        return BackgroundServer(Server(load_config(path), log_level=logging.ERROR, temporary=True))
    except StartError as error:
        raise Failure(str(error)) from None


def _wind_up(server: "BackgroundServer", guests: IO[str], path: Path) -> None:
    try:
        fcntl.flock(guests, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        _outlast(guests, path)
    server.release_temporary_leases()
    if server.wait_until_tidy(_QUIET_SECONDS):
        return
    remark("waiting until the provider has deleted the node")
    if not server.wait_until_tidy(_TIDY_SECONDS):
        remark(
            f"it is not gone yet; the next `nodeyard run` or `serve` with {path} goes on with it"
        )


def _outlast(guests: IO[str], path: Path) -> None:
    # A guest may be at the other end of our pipeline, waiting for us to stop reading or writing.
    sys.stdout.flush()
    with open(os.devnull, "r+b") as nothing:
        for descriptor in (0, 1):
            os.dup2(nothing.fileno(), descriptor)
    began, told = time.monotonic(), False
    while True:
        try:
            try:
                fcntl.flock(guests, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                time.sleep(0.05)
            if not told and time.monotonic() - began > _QUIET_SECONDS:
                told = True
                remark(
                    f"done, but staying as the server of other runs; try `nodeyard serve -c {path}`"
                )
        except Interrupted:
            remark("stopping, which ends the commands of the other runs")
            return
