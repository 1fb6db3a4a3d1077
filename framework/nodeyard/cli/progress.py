"""Progress reports on stderr, for leases that wait and for other long work."""

import re
import sys
import time
from typing import TYPE_CHECKING, Self

from nodeyard.cli.output import remark
from nodeyard.client import Client, Lease, NodeyardError
from nodeyard.util.text import printable

if TYPE_CHECKING:
    import rich.progress

_CHECK_SECONDS = 5.0
_REMINDER_SECONDS = 60.0


class LeaseProgress:
    """An `on_wait` callback that prints why a lease waits, on each change and once a minute."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._reason = ""
        self._gist = ""
        self._checked = self._printed = time.monotonic()

    def __call__(self, lease: Lease) -> None:
        now = time.monotonic()
        if lease.reason == self._reason and now - self._checked < _CHECK_SECONDS:
            return
        self._reason, self._checked = lease.reason, now
        try:
            explanation = self._client.explain(lease.id)
        except NodeyardError:
            return  # the caller's own polling handles an unreachable server
        if " is pending" not in explanation.summary:
            return
        text = "\n  ".join([explanation.summary, *explanation.details])
        gist = re.sub(r"It fails in \S+", "", text)
        if gist != self._gist or now - self._printed >= _REMINDER_SECONDS:
            self._gist, self._printed = gist, now
            remark(text)


class ProgressBars:
    def __init__(self, quiet: bool, *, in_bytes: bool = True) -> None:
        self._quiet = quiet
        self._printed: dict[str, str] = {}
        self._tasks: dict[str, rich.progress.TaskID] = {}
        self._progress = _rich_progress(in_bytes) if sys.stderr.isatty() and not quiet else None

    def __enter__(self) -> Self:
        if self._progress:
            self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._progress:
            self._progress.stop()

    def show(self, name: str, state: str, done: int, total: int) -> None:
        if self._progress:
            if name not in self._tasks:
                self._tasks[name] = self._progress.add_task(printable(name), state="")
            self._progress.update(
                self._tasks[name], completed=done, total=total or None, state=state
            )
        elif not self._quiet:
            tenths = f" {10 * done // total * 10}%" if 0 < done < total else ""
            if self._printed.get(name) != state + tenths:
                self._printed[name] = state + tenths
                remark(f"{name}: {state}{tenths}")


def _rich_progress(in_bytes: bool) -> "rich.progress.Progress":
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True) if in_bytes else progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[state]}", markup=False),
        console=Console(stderr=True),
        redirect_stdout=sys.stdout.isatty(),  # otherwise piped results would go to stderr
    )
