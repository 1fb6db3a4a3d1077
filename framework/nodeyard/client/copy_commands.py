"""The commands that a copy runs on a node. Each is safe to repeat, so none needs to be a job."""

import io
import time
from collections.abc import Callable, Iterable
from typing import IO, Any, NamedTuple

from nodeyard.client.errors import APIError, Misdirected, NodeyardError, Unreachable
from nodeyard.client.process import RemoteProcess

# The path is passed as an argument, so the shell expands nothing. Only a leading ~ is special.
_PATH = 'case $1 in "~" | "~/"*) p=$HOME${1#"~"} ;; /*) p=$1 ;; *) p=./$1 ;; esac; shift; '
# A node that stays away is usually reported lost before this time is up.
_NODE_SECONDS = 120.0
_MOST_ATTEMPTS = 20


class Result(NamedTuple):
    status: int
    complaints: list[str]
    """The lines of stderr."""


class Copier:
    def __init__(self, start: Callable[[dict[str, Any]], RemoteProcess], patience: float) -> None:
        self._start = start
        self._patience = patience

    def run(
        self,
        script: str,
        path: str,
        *arguments: str,
        stdin: Callable[[], Iterable[bytes]] = tuple,
        stdout: IO[bytes] | None = None,
    ) -> Result:
        """Run a script with `path` in `$p`. If a connection breaks, start again from nothing."""
        request = {"command": ["sh", "-c", _PATH + script, "sh", path, *arguments]}
        broke_at, attempts = None, 0
        while True:
            errors = io.BytesIO()
            try:
                with self._start(request) as process:
                    broke_at, attempts = None, attempts + 1
                    status = process.communicate(stdin(), (stdout or errors).write, errors.write)
                return Result(status, errors.getvalue().decode(errors="replace").splitlines())
            except NodeyardError as error:
                broke_at = broke_at or time.monotonic()
                patience = self._patience_for(error, has_started=attempts > 0)
                if time.monotonic() >= broke_at + patience or attempts >= _MOST_ATTEMPTS:
                    raise
            if stdout:
                stdout.seek(0)
                stdout.truncate()
            time.sleep(1)

    def _patience_for(self, error: NodeyardError, *, has_started: bool) -> float:
        if not isinstance(error, APIError):
            is_passing = isinstance(error, Unreachable) and not isinstance(error, Misdirected)
            return self._patience if is_passing and has_started else 0
        if error.code == "provider-failed" and has_started:
            return min(self._patience, _NODE_SECONDS)
        return self._patience if error.code == "unavailable" else 0
