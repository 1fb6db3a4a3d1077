"""What the import tells its user: each thing that it left out, or that now works differently."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from nodeyard.config.errors import Problem
from nodeyard.text import listed

_SHOWN = 12


@dataclass(frozen=True, slots=True)
class Note:
    line: int
    steps: tuple[str, ...]
    """The way to a value: `.key` in a mapping, and `[name]` in a list."""
    cause: str
    """It quotes names only, since any other value may be a secret."""

    @property
    def path(self) -> str:
        return _path(self.steps)


def grouped(file: Path, notes: Iterable[Note]) -> Iterator[Problem]:
    """Say once what holds for the same key of many entries."""
    groups: dict[tuple[str, ...], list[Note]] = {}
    for note in notes:
        keys = (step if step.startswith(".") else "" for step in note.steps)
        groups.setdefault((note.cause, *keys), []).append(note)
    for group in groups.values():
        columns = [list(dict.fromkeys(c)) for c in zip(*(n.steps for n in group), strict=True)]
        steps = [column[0] if len(column) == 1 else "[*]" for column in columns]
        if steps[-1:] == ["[*]"]:
            steps[-1] = f"[{listed((step[1:-1] for step in columns[-1]), _SHOWN)}]"
        first, *rest = sorted({note.line for note in group})
        cause = f"{_path(steps)}: {group[0].cause}" if steps else group[0].cause
        if rest:
            cause += f" (also line{'s' * (len(rest) > 1)} {listed(map(str, rest), _SHOWN)})"
        yield Problem(file, first, cause)


def _path(steps: Iterable[str]) -> str:
    return "".join(steps).removeprefix(".")
