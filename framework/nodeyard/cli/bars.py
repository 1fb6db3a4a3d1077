"""Showing how long work gets on: bars on a terminal, and otherwise a line for each change."""

import sys
from typing import TYPE_CHECKING, Self

from nodeyard.cli.output import remark
from nodeyard.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID


class Bars:
    def __init__(self, quiet: bool, *, in_bytes: bool = True) -> None:
        self._quiet = quiet
        self._told: dict[str, str] = {}
        self._tasks: dict[str, TaskID] = {}
        self._progress = _drawing(in_bytes) if sys.stderr.isatty() and not quiet else None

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
            if self._told.get(name) != state + tenths:
                self._told[name] = state + tenths
                remark(f"{name}: {state}{tenths}")


def _drawing(in_bytes: bool) -> "Progress":
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True) if in_bytes else progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[state]}", markup=False),
        console=Console(stderr=True),
        redirect_stdout=sys.stdout.isatty(),  # or results that are piped would go to stderr
    )
