"""Finding a server for `nodeyard run`, or hosting one for that one command."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from nodeyard import statedir
from nodeyard.cli.failures import Failure
from nodeyard.cli.options import Target
from nodeyard.cli.output import remark
from nodeyard.client import Client
from nodeyard.store.base import StoreBusy

if TYPE_CHECKING:
    from nodeyard.server import BackgroundServer

_QUIET_SECONDS = 3.0
_TIDY_SECONDS = 300.0


@contextmanager
def client_for(target: Target, key: str) -> Iterator[tuple[Client, bool]]:
    """Yield a client, and whether its server ends with this process. `key` is the lease's."""
    server = _host(target.config, key) if target.config and not target.url else None
    if server is None:
        with target.connect() as client:
            yield client, False
        return
    with closing(server), Client(server.url, server.token) as client:
        try:
            yield client, True
        finally:
            _tidy_up(server, target.config)


def _host(path: Path, key: str) -> "BackgroundServer | None":
    """Start a server, unless a lasting one runs."""
    from nodeyard.config.document import state_dir_of

    state_dir, began, told = state_dir_of(path, os.environ), time.monotonic(), False
    while not (notice := statedir.find_server(state_dir)) or notice.temporary:
        if notice is None and (server := _try_hosting(path, key)):
            return server
        # Another run's server ends with that run, and would take our command with it.
        if not told and time.monotonic() - began > 1:
            told = True
            remark(
                f"waiting for another `nodeyard run` that uses {state_dir}; "
                f"with `nodeyard serve -c {path}`, commands run side by side"
            )
        time.sleep(0.1)
    return None


def _try_hosting(path: Path, key: str) -> "BackgroundServer | None":
    from nodeyard.config.loading import load_config
    from nodeyard.server import BackgroundServer, Server, StartError

    try:
        return BackgroundServer(Server(load_config(path), log_level=logging.ERROR, sole_key=key))
    except StoreBusy:
        return None  # another is just starting or stopping
    except StartError as error:
        raise Failure(str(error)) from None


def _tidy_up(server: "BackgroundServer", path: Path | None) -> None:
    if server.wait_until_tidy(_QUIET_SECONDS):
        return
    remark("waiting until the provider has deleted the node")
    if not server.wait_until_tidy(_TIDY_SECONDS):
        remark(
            f"it is not gone yet; the next `nodeyard run` or `serve` with {path} goes on with it"
        )
