"""Reads a large YAML or JSON file as plain values, and locates errors in it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nodeyard.config import text_file
from nodeyard.config.document import Document
from nodeyard.config.errors import ConfigError, Problem, at
from nodeyard.placement.errors import Malformed, Place
from nodeyard.placement.scalars import Unquoted
from nodeyard.util import limits
from nodeyard.util.text import quote
from nodeyard.util.units import format_size


class DataFile:
    """Valid JSON is parsed as JSON whatever the file's name, because that is far faster."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.data: Any = None
        self._document: Document | None = None
        text = text_file.read_text(path, limits.STACK_FILE_BYTES)
        if not text.strip():
            raise ConfigError(Problem(path, None, "is empty"))
        too_long = len(text) > limits.STACK_YAML_BYTES
        if (must_be_json := path.suffix.lower() == ".json") or text.lstrip().startswith("{"):
            try:
                with self.locating():
                    self.data = _parse_json(text)
                return
            except json.JSONDecodeError as error:
                if must_be_json or too_long:
                    raise ConfigError(_json_problem(path, error)) from None
        if too_long:
            most = format_size(limits.STACK_YAML_BYTES)
            cause = f"is larger than the limit of {most} for YAML; write it as JSON"
            raise ConfigError(Problem(path, None, cause))
        self._document = Document(path, os.environ, text=text, most_values=limits.STACK_YAML_VALUES)
        self.data = self._document.data
        _restore_spellings(self._document)

    def problem(self, place: Place, cause: str) -> Problem:
        if self._document:
            return self._document.problem(place, cause)
        return Problem(self.path, None, at(place, cause))

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Turn a Malformed error into a ConfigError that names the file and the line."""
        try:
            yield
        except Malformed as error:
            raise ConfigError(self.problem(error.place, error.cause)) from None


def _restore_spellings(document: Document) -> None:
    """Keep `rack: 007` and `os: 22.10` as text. Numeric fields convert such text later."""
    for (*steps, last), spelling in document.spellings.items():
        holder: Any = document.data
        for step in steps:
            holder = holder[step]
        value = holder[last]
        if isinstance(value, str) or not (isinstance(value, bool) or str(value) == spelling):
            holder[last] = Unquoted(spelling)


@dataclass(frozen=True, slots=True)
class _Flaw:
    """Marks an invalid value during parsing, so that its place can be found afterwards."""

    cause: str


def _parse_json(text: str) -> Any:
    flaws: list[_Flaw] = []

    def flaw(cause: str) -> _Flaw:
        flaws.append(_Flaw(cause))
        return flaws[-1]

    def mapping(pairs: list[tuple[str, Any]]) -> object:
        found = dict(pairs)
        if len(found) == len(pairs):
            return found
        firsts = zip([*found, None], pairs, strict=False)
        repeated = next(key for first, (key, _) in firsts if first != key)
        return flaw(f"the key {quote(repeated)} is repeated")

    try:
        data = json.loads(
            text,
            object_pairs_hook=mapping,
            parse_constant=lambda word: flaw(f"{word} is not a number"),
        )
    except RecursionError:
        raise Malformed((), f"nesting is deeper than the limit of {limits.CONFIG_DEPTH}") from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise Malformed((), f"a number is above the limit of {limits.AMOUNT:,}") from None
    waiting: list[tuple[Place, Any]] = [((), data)] if flaws else []
    while waiting:
        place, value = waiting.pop()
        if isinstance(value, _Flaw):
            raise Malformed(place, value.cause)
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += reversed([((*place, key), item) for key, item in items])
    return data


def _json_problem(path: Path, error: json.JSONDecodeError) -> Problem:
    cause = f"not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}"
    before, after = error.doc[: error.pos].rstrip()[-1:], error.doc[error.pos : error.pos + 1]
    if before == "," and after in ("}", "]"):
        cause += "; remove the comma before it"
    elif after in ("/", "#"):
        cause += "; JSON has no comments"
    elif after == "`":
        cause += "; remove the Markdown fence"
    elif after in ("'", "\u201c", "\u201d"):
        cause += "; use straight double quotes"
    return Problem(path, error.lineno, cause)
