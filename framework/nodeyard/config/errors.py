"""The errors that report what is wrong with a file, and on which line."""

from dataclasses import dataclass
from pathlib import Path

from nodeyard.placement.errors import Place
from nodeyard.util.text import printable, shorten

_SHOWN = 20


@dataclass(frozen=True, slots=True)
class Problem:
    file: Path
    line: int | None
    cause: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else str(self.file)
        return printable(f"{place}: {self.cause}")


class ConfigError(Exception):
    def __init__(self, *problems: Problem) -> None:
        # An error inside an anchor is found again at every alias, so duplicates are dropped.
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: problem.line or 0)
        lines = [str(problem) for problem in self.problems[:_SHOWN]]
        if len(self.problems) > _SHOWN:
            lines.append(f"and {len(self.problems) - _SHOWN:,} more")
        super().__init__("\n".join(lines))


def at(place: Place, cause: str) -> str:
    """Prefix an error message with the dotted path of the value that it is about."""
    where = ".".join(shorten(str(step), 70) for step in place)
    return f"{where}: {cause}" if where else cause
