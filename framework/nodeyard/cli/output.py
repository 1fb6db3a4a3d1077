"""What commands print: tables for people, JSON for scripts, and remarks on stderr.

Text from users and providers goes through `printable`, and is never read as markup.
"""

import json
import logging
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from nodeyard.text import printable
from nodeyard.units import format_duration

_COLOURS = {
    **dict.fromkeys(("active", "ready", "ok", "serving", "alive"), "green"),
    **dict.fromkeys(("pending", "launching", "starting", "paused", "draining", "held"), "yellow"),
    **dict.fromkeys(
        ("failed", "expired", "failing", "suspended", "unusable", "missing", "rate-limited"), "red"
    ),
    **dict.fromkeys(("changing", "suspect"), "yellow"),
    **dict.fromkeys(("degraded", "dead"), "red"),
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


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    """Print columns. Only the last one wraps, and only on a terminal."""
    cells = [[printable("-" if cell is None else str(cell)) for cell in row] for row in rows]
    if not cells:
        if empty:
            say(empty)
        return
    widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
    if sys.stdout.isatty() and len(cells) <= 1000:
        _draw(headings, cells, widths)
        return
    for row in (headings, *cells):
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def _draw(headings: Sequence[str], cells: list[list[str]], widths: list[int]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(highlight=False)
    # On a narrow terminal it is better to run over than to cut an id short.
    least = sum(widths[:-1]) + 2 * len(widths) + min(widths[-1], 24)
    if console.width < least:
        console.width = sum(widths) + 2 * len(widths)
    drawing = Table(box=None, pad_edge=False)
    for position, heading in enumerate(headings):
        drawing.add_column(heading, no_wrap=position < len(headings) - 1, overflow="fold")
    for row in cells:
        styles = (
            _COLOURS.get(cell, "") if name == "STATE" else ""
            for name, cell in zip(headings, row, strict=True)
        )
        drawing.add_row(*map(Text, row, styles))
    console.print(drawing)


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


def local_time(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S")


def result(answer: Any, as_json: bool, sentence: str) -> None:
    """Print the outcome of an order."""
    if as_json:
        print_json(answer.json)
    else:
        say(sentence)
