"""What commands print: tables for people, JSON for scripts, and remarks on stderr.

Text from users and providers goes through `printable`, and is never read as markup.
"""

import json
import logging
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

import typer

from nodeyard.util.text import printable
from nodeyard.util.units import format_duration

T = TypeVar("T")
Row = dict[str, object]

DEFAULT_TENANT = "default"  # repeated from the model, which is slow to import

_MIN_WRAP = 24
_DEFAULT_CELLS = frozenset(("-", DEFAULT_TENANT))
_COLOURS = {
    **dict.fromkeys(("active", "ready", "ok", "serving", "alive"), "green"),
    **dict.fromkeys(("pending", "launching", "starting", "changing"), "yellow"),
    **dict.fromkeys(("paused", "draining", "held", "suspect"), "yellow"),
    **dict.fromkeys(("failed", "expired", "failing", "degraded", "dead"), "red"),
    **dict.fromkeys(("suspended", "unusable", "missing", "rate-limited"), "red"),
    **dict.fromkeys(("lost", "timed-out"), "red"),
    **dict.fromkeys(("in-use", "running", "busy"), "cyan"),
    "succeeded": "green",
}


def say(line: str = "") -> None:
    print(printable(line), flush=True)


def say_lines(text: str) -> None:
    """Print text of several lines, keeping its line breaks and tabs."""
    for line in text.removesuffix("\n").split("\n") if text else ():
        print("\t".join(map(printable, line.removesuffix("\r").split("\t"))))


def remark(message: str) -> None:
    """Print a message on stderr, apart from the command's result."""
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
    """Print plain data, or one of the client's responses as the server sent it."""
    print(json.dumps(getattr(value, "json", value), indent=2))


def print_items(items: Iterable[Any]) -> None:
    """Print responses in the format of the API's lists."""
    print_json({"items": [item.json for item in items], "next": None})


def table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    empty: str = "",
    optional: Collection[str] = (),
    right: Collection[str] = (),
) -> None:
    """Print columns. Only the last one wraps, and only on a terminal.

    The columns in `right` hold figures, and are aligned to the right.
    An `optional` column is left out if every cell is empty or names the default tenant.
    """
    cells = [[printable("-" if cell is None else str(cell)) for cell in row] for row in rows]
    if not cells:
        if empty:
            say(empty)
        return
    columns = [
        column
        for column in zip(headings, *cells, strict=True)
        if column[0] not in optional or not _DEFAULT_CELLS.issuperset(column[1:])
    ]
    widths = [max(map(_width, column)) for column in columns]
    columns = [
        tuple(_padding(cell, width) + cell for cell in column) if column[0] in right else column
        for column, width in zip(columns, widths, strict=True)
    ]
    indent = sum(width + 2 for width in widths[:-1])
    on_terminal = sys.stdout.isatty()
    space = shutil.get_terminal_size().columns - indent if on_terminal else 0
    painted = on_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for number, row in enumerate(zip(*columns, strict=True)):
        parts = [cell + _padding(cell, size) for cell, size in zip(row[:-1], widths, strict=False)]
        # On a narrow terminal, a long line reads better than a very thin wrapped column.
        lines = textwrap.wrap(row[-1], space) if _MIN_WRAP <= space < len(row[-1]) else row[-1:]
        parts.append(("\n" + " " * indent).join(lines))
        if painted:
            parts = [_paint(c[0], part, number) for c, part in zip(columns, parts, strict=True)]
        print("  ".join(parts).rstrip())


def _width(text: str) -> int:
    """On a terminal, an East Asian character takes two columns, and an accent takes none."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # plain commands start without rich

    return cell_len(text)


def _padding(cell: str, width: int) -> str:
    return " " * (width - _width(cell))


def listing(
    items: Iterable[T],
    row: Callable[[T], Row],
    empty: str = "",
    as_json: bool = False,
    optional: Collection[str] = (),
) -> None:
    """Print responses as JSON, or as a table whose cells `row` gives by heading."""
    if as_json:
        print_items(items)
    else:
        rows = list(map(row, items))
        table(list(rows[0]) if rows else (), ([*each.values()] for each in rows), empty, optional)


def _paint(heading: str, cell: str, row_number: int) -> str:
    if row_number == 0:
        return typer.style(cell, bold=True)
    colour = _COLOURS.get(cell.rstrip()) if heading == "STATE" else None
    return typer.style(cell, fg=colour) if colour else cell


def fields(*pairs: tuple[str, object]) -> None:
    """Print aligned names and values, leaving out the empty values."""
    shown = [(f"{name}:", value) for name, value in pairs if value not in (None, "")]
    width = max(len(name) for name, _ in shown)
    for name, value in shown:
        say(f"{name:<{width}}  {value}")


def age(moment: datetime) -> str:
    return format_duration(round((datetime.now(UTC) - moment).total_seconds()))


def time_left(moment: datetime) -> str:
    return "in " + format_duration(round((moment - datetime.now(UTC)).total_seconds()))


def local_time(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S")


def result(answer: Any, as_json: bool, sentence: str) -> None:
    """Print a command's result: `answer` as JSON, or else `sentence`."""
    if as_json:
        print_json(answer)
    else:
        say(sentence)


def price(amount: float | None) -> str | None:
    return None if amount is None else f"{amount:,.6f}".rstrip("0").removesuffix(".") + "/h"
