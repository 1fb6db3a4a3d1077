"""Drawing a stack's members as a tree of zones, racks and hosts."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from nodeyard.cli.output import say
from nodeyard.util.text import listed, plural

_MOST_HOSTS = 200
_MOST_NAMES = 8
_MOST_LINES_FOR_HOST = 20
_WIDEST_NAME = 32
_DIGITS = re.compile(r"([0-9]{1,18})")
_NUMBERED = re.compile(r"(.*)-([0-9]{1,18})")
_ASCII = str.maketrans("├└│─", "|`|-")


class Row(NamedTuple):
    zone: str | None
    rack: str | None
    host: str | None
    member: str
    note: str | None = None


def draw_hosts(rows: Iterable[Row]) -> None:
    """Print the tree, without levels that no row uses. A huge stack is cut short."""
    by_host: dict[tuple[str | None, ...], list[Row]] = {}
    for row in rows:
        by_host.setdefault(row[:3], []).append(row)
    unplaced = [row for place in list(by_host) if place[2] is None for row in by_host.pop(place)]
    places = sorted(by_host, key=lambda place: [natural(name) for name in place])
    shown = [row for place in places[:_MOST_HOSTS] for row in by_host[place]]
    levels = [level for level in ("zone", "rack") if any(getattr(row, level) for row in shown)]
    width = min(max((len(row.host or "") for row in shown), default=0), _WIDEST_NAME)
    plain = "utf" not in (sys.stdout.encoding or "").lower()
    for lines in _branches(shown, levels, width):
        for line in lines:
            say(line.translate(_ASCII) if plain else line)
    if rest := places[_MOST_HOSTS:]:
        members = plural(sum(len(by_host[place]) for place in rest), "member")
        say(f"and {members} on {plural(len(rest), 'more host')}, which --json shows")
    for line in _host_lines("no host", unplaced, 0):
        say(line)


def ranges(names: Iterable[str], most: int = _MOST_NAMES) -> str:
    """List members in the given order. In a long list, consecutive ones become `web-0..web-9`."""
    every = list(names)
    if len(every) <= _MOST_NAMES:
        return ", ".join(every)
    runs: list[list[str]] = []
    expected = None
    for name in every:
        if name != expected:
            runs.append([])
        runs[-1].append(name)
        match = _NUMBERED.fullmatch(name)
        expected = match and f"{match[1]}-{int(match[2]) + 1}"
    text = listed((f"{run[0]}..{run[-1]}" if run[1:] else run[0] for run in runs[:most]), most)
    rest = sum(map(len, runs[most:]))
    return f"{text} and {rest:,} more" if rest else text


def _branches(rows: Sequence[Row], levels: Sequence[str], width: int) -> Iterator[list[str]]:
    """Yield the lines of each subtree at the first of `levels`, or of each host if none is left."""
    if not levels:
        for host, on_host in groupby(rows, lambda row: row.host):
            yield _host_lines(host or "", list(on_host), width)
        return
    level, *lower = levels
    for name, inside in groupby(rows, lambda row: getattr(row, level)):
        lines = [f"{level} {name}" if name else f"no {level}"]
        branches = list(_branches(list(inside), lower, width))
        for branch in branches:
            first, rest = ("└─ ", "   ") if branch is branches[-1] else ("├─ ", "│  ")
            lines += [first + branch[0], *(rest + line for line in branch[1:])]
        yield lines


def _host_lines(host: str, rows: Sequence[Row], width: int) -> list[str]:
    """Return one host's lines. Members with the same note share a line."""
    by_note: dict[str | None, list[str]] = {}
    for row in sorted(rows, key=lambda row: natural(row.member)):
        by_note.setdefault(row.note, []).append(row.member)
    groups = list(by_note.items())
    texts = [
        ranges(members) + (f"  ({note})" if note else "")
        for note, members in groups[:_MOST_LINES_FOR_HOST]
    ]
    if rest := sum(len(members) for _, members in groups[_MOST_LINES_FOR_HOST:]):
        texts.append(f"and {rest:,} more")
    head = host.ljust(width)
    return [f"{' ' * len(head) if index else head}  {text}" for index, text in enumerate(texts)]


def natural(name: str | None) -> tuple[bool, list[str | int], str]:
    """Return a sort key that puts h2 before h10, and None last."""
    parts = _DIGITS.split(name or "")
    return name is None, [int(x) if i % 2 else x for i, x in enumerate(parts)], name or ""
