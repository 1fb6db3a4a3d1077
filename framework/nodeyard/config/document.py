"""Reads a YAML file as plain values, fills in variables, and remembers each value's line."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nodeyard.config import text_file, yaml_tree
from nodeyard.config.errors import ConfigError, Problem, at
from nodeyard.placement.errors import Place
from nodeyard.placement.scalars import depends_on_version
from nodeyard.util import limits
from nodeyard.util.state_files import default_state_dir, find_server
from nodeyard.util.text import UNDECODABLE, nearest, quote

_VARIABLE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)\})?")
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]{1,30}(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_CURLY_QUOTES = re.compile("[\u2018\u201c\u201e].*[\u2019\u201d\u201c]")


class Document:
    """A parsed YAML file. Top-level keys that start with `x-` hold anchors, and are skipped."""

    def __init__(
        self,
        path: Path,
        environ: Mapping[str, str],
        only: Collection[str] | None = None,
        text: str | None = None,
        most_values: int = limits.CONFIG_VALUES,
    ) -> None:
        """Parse `text`, or else the file. If `only` is given, read just those top-level keys."""
        self.path = path
        self.directory = path.absolute().parent
        self.spellings: dict[Place, str] = {}
        """The original text of each unquoted value that YAML 1.1 or 1.2 would not read as text."""
        self._environ = environ
        self._lines: dict[Place, int] = {}
        self._variables: dict[Place, dict[str, str]] = {}
        self._problems: list[Problem] = []

        text = text_file.read_text(path) if text is None else text
        root = yaml_tree.parse(path, text, most_values)
        assert isinstance(root.value, dict)
        self._lines[()] = root.line
        self.data: dict[str, Any] = {
            key: self._value(item, (key,))
            for key, item in root.value.items()
            if not key.startswith("x-") and (only is None or key in only)
        }
        if self._problems:
            raise ConfigError(*self._problems)

    def problem(self, place: Place, cause: str) -> Problem:
        """Describe an error at `place`, or at the nearest enclosing value that is in the file."""
        while place not in self._lines:
            place = place[:-1]
        # A value from the environment may be a secret, so a message that quotes it is replaced.
        for name, value in self._variables.get(place, {}).items():
            if value and (value in cause or quote(value)[1:-1] in cause):
                cause = f"the value of ${{{name}}} is not valid here"
        return Problem(self.path, self._lines[place], at(place, cause))

    def _value(self, item: yaml_tree.Item, place: Place) -> Any:
        self._lines[place] = item.key_line or item.line
        if isinstance(item.value, dict):
            return {key: self._value(child, (*place, key)) for key, child in item.value.items()}
        if isinstance(item.value, list):
            return [self._value(child, (*place, index)) for index, child in enumerate(item.value)]
        text = item.value
        if UNDECODABLE in text:
            self._complain(place, "this is not valid text; save the file as UTF-8")
        if not item.plain:
            return self._expand(text, place)
        text = text.strip()
        if _CURLY_QUOTES.fullmatch(text):
            self._complain(place, "this is in curly quotes; use straight ones, or none")
        value: Any
        if text.lower() in _WORDS:
            value = _WORDS[text.lower()]
        elif _FLOAT.fullmatch(text):
            value = int(text) if _INTEGER.fullmatch(text) else float(text)
        elif depends_on_version(text):
            value = text  # resolved later, once the type of its field is known
        else:
            return self._expand(text, place)
        if value is not None:
            self.spellings[place] = text
        return value

    def _expand(self, text: str, place: Place) -> str:
        def replace(match: re.Match[str]) -> str:
            name = match[1]
            if match[0] == "$${":
                return "${"
            if name is None:
                self._complain(place, "${ must start a ${NAME}; write $${ for the text itself")
            elif name not in self._environ:
                close = nearest(name, self._environ)
                hint = f"; did you mean {close}?" if close else ""
                self._complain(place, f"the environment variable {name} is not set{hint}")
            else:
                self._variables.setdefault(place, {})[name] = self._environ[name]
                return self._environ[name]
            return ""

        return _VARIABLE.sub(replace, text)

    def _complain(self, place: Place, cause: str) -> None:
        self._problems.append(self.problem(place, cause))


def state_dir_of(path: Path, environ: Mapping[str, str]) -> Path:
    """Read `state-dir` alone, so that a client needs neither the drivers nor their secrets."""
    text = text_file.read_text(path)
    try:
        return _state_dir(Document(path, environ, {"state-dir"}, text))
    except ConfigError:
        # A server may still run on the last valid config. Find it, so the user sees its alarm.
        line = re.search(r"^state-dir:.*", text, re.MULTILINE)
        if line or "state-dir" not in text:
            with suppress(ConfigError):
                guess = _state_dir(Document(path, environ, text=line[0] if line else "{}"))
                if (notice := find_server(guess)) and not notice.temporary:
                    return guess
        raise


def _state_dir(document: Document) -> Path:
    place = ("state-dir",)
    value = document.spellings.get(place, document.data.get("state-dir"))
    if value is None:
        return default_state_dir()
    if not isinstance(value, str) or "\0" in value:
        raise ConfigError(document.problem(place, "expected a path"))
    return document.directory / os.path.expanduser(value)
