"""What commands print: tables for people, JSON for scripts, and remarks on stderr.

Text from users and providers goes through `printable`, and is never read as markup.
"""

import json
import logging
import os
import shutil
import sys
import textwrap
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import typer

from nodeyard.client import Node
from nodeyard.text import printable
from nodeyard.units import format_duration

DEFAULT_TENANT = "default"  # the model has it too, but is slow to import

_LEAST_ROOM = 24
_DULL = frozenset(("-", DEFAULT_TENANT))
_COLOURS = {
    **dict.fromkeys(("active", "ready", "ok", "serving", "alive"), "green"),
    **dict.fromkeys(("pending", "launching", "starting", "changing"), "yellow"),
    **dict.fromkeys(("paused", "draining", "held", "suspect"), "yellow"),
    **dict.fromkeys(("failed", "expired", "failing", "degraded", "dead"), "red"),
    **dict.fromkeys(("suspended", "unusable", "missing", "rate-limited"), "red"),
    "in-use": "cyan",
}


def say(line: str = "") -> None:
    print(printable(line), flush=True)


def say_lines(text: str) -> None:
    """Print a text that has its own lines and tabs."""
    for line in text.removesuffix("\n").split("\n") if text else ():
        print("\t".join(map(printable, line.removesuffix("\r").split("\t"))))


def remark(message: str) -> None:
    """Tell the person something that is not the result."""
    for line in message.split("\n"):
        print(f"nodeyard: {printable(line)}", file=sys.stderr, flush=True)


class _Remarks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        remark(record.getMessage())


def remark_on_client_warnings() -> None:
    log = logging.getLogger("nodeyard.client")
    log.addHandler(_Remarks())
    log.setLevel(logging.WARNING)
    log.propagate = False


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_items(items: Iterable[Any]) -> None:
    """Print answers in the shape of the API's lists."""
    print_json({"items": [item.json for item in items], "next": None})


def table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    empty: str = "",
    unless_dull: Collection[str] = (),
) -> None:
    """Print columns. Only the last one wraps, and only on a terminal.

    Those in `unless_dull` are left out if they name no one, as on a server with no tenants.
    """
    cells = [[printable("-" if cell is None else str(cell)) for cell in row] for row in rows]
    if not cells:
        if empty:
            say(empty)
        return
    columns = [
        column
        for column in zip(headings, *cells, strict=True)
        if column[0] not in unless_dull or not _DULL.issuperset(column[1:])
    ]
    widths = [max(map(len, column)) for column in columns]
    indent = sum(width + 2 for width in widths[:-1])
    on_terminal = sys.stdout.isatty()
    room = shutil.get_terminal_size().columns - indent if on_terminal else 0
    painted = on_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for number, row in enumerate(zip(*columns, strict=True)):
        parts = [cell.ljust(width) for cell, width in zip(row[:-1], widths, strict=False)]
        # On a narrow terminal it is better to run over than to wrap into a sliver.
        lines = textwrap.wrap(row[-1], room) if _LEAST_ROOM <= room < len(row[-1]) else row[-1:]
        parts.append(("\n" + " " * indent).join(lines))
        if painted:
            parts = [_paint(c[0], part, number) for c, part in zip(columns, parts, strict=True)]
        print("  ".join(parts).rstrip())


def _paint(heading: str, cell: str, row_number: int) -> str:
    if row_number == 0:
        return typer.style(cell, bold=True)
    colour = _COLOURS.get(cell.rstrip()) if heading == "STATE" else None
    return typer.style(cell, fg=colour) if colour else cell


def fields(*pairs: tuple[str, object]) -> None:
    """Print one thing's details, leaving out those that it does not have."""
    shown = [(f"{name}:", value) for name, value in pairs if value not in (None, "")]
    width = max(len(name) for name, _ in shown)
    for name, value in shown:
        say(f"{name:<{width}}  {value}")


def age(moment: datetime) -> str:
    return format_duration(round((datetime.now(UTC) - moment).total_seconds()))


def time_left(moment: datetime) -> str:
    return "in " + format_duration(round((moment - datetime.now(UTC)).total_seconds()))


def held_for(node: Node) -> str:
    """Say how long a hold is, since the server may have cut it."""
    return f"is held for {format_duration(node.hold.ttl_seconds if node.hold else 0)}"


def local_time(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S")


def result(answer: Any, as_json: bool, sentence: str) -> None:
    """Print the outcome of an order."""
    if as_json:
        print_json(answer.json)
    else:
        say(sentence)
