"""Parses YAML into a tree that keeps line numbers, and enforces the limits while it parses.

This reads the parser's events because ruamel.yaml's composer would build the whole document before
its size could be checked, and quotes the name of an unknown alias, which may be a secret.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from nodeyard.config.errors import ConfigError, Problem
from nodeyard.util import limits
from nodeyard.util.text import quote, suggestion

_STANDARD_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("bool", "float", "int", "map", "null", "seq", "str")
}


@dataclass(slots=True)
class Item:
    line: int
    value: "str | list[Item] | dict[str, Item]"
    plain: bool = False
    """Whether this is an unquoted scalar, whose type depends on how it is spelled."""
    size: int = 1
    depth: int = 0
    key_line: int = 0
    overrides: list[int] | None = None
    """The earlier lines on which the same key appears in the same mapping."""


def parse(
    path: Path, text: str, most_values: int = limits.CONFIG_VALUES, *, last_counts: bool = False
) -> Item:
    """Return the file's only document, which must be a mapping.

    A repeated key is refused, unless `last_counts` is set. In that case the last value wins, and so
    does the last of several `<<` keys.
    """
    try:
        stream = YAML(typ="safe", pure=True).parse(text)
        root = _Builder(path, stream, most_values, last_counts).document()
    except MarkedYAMLError as error:
        raise ConfigError(_syntax_problem(path, text, error)) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        cause = f"the control character U+{error.character:04X} cannot be in a YAML file"
        raise ConfigError(Problem(path, line, cause)) from None
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        # ruamel.yaml raises the last three for an unknown %YAML version and for bad escapes.
        raise ConfigError(Problem(path, None, f"is not valid YAML: {error}")) from None
    if root is None:
        raise ConfigError(Problem(path, None, "is empty"))
    if not isinstance(root.value, dict):
        raise ConfigError(Problem(path, root.line, "expected lines of `key: value`"))
    return root


def _syntax_problem(path: Path, text: str, error: MarkedYAMLError) -> Problem:
    # The library's own message quotes the line, which may hold a secret.
    mark = error.problem_mark or error.context_mark
    cause = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != mark.line:
        cause += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    line = "".join(text.split("\n")[mark.line : mark.line + 1])
    if "\t" in line:
        cause += "; use spaces in place of tabs"
    elif line.startswith("```"):
        cause += "; remove the Markdown fence"
    elif "${" in line:
        cause += '; inside { } or [ ], put a variable in quotes: "${NAME}"'
    return Problem(path, mark.line + 1, cause)


class _Builder:
    def __init__(
        self, path: Path, stream: Iterator[events.Event], most_values: int, last_counts: bool
    ) -> None:
        self._path = path
        self._stream = stream
        self._anchors: dict[str, Item] = {}
        self._values = 0
        self._most_values = most_values
        self._last_counts = last_counts

    def document(self) -> Item | None:
        found = None
        for event in self._stream:
            if isinstance(event, events.DocumentStartEvent):
                item = self._item(next(self._stream), 0)
                if item.value == "" and item.plain:
                    continue
                if found:
                    self._refuse(_line(event), "a second YAML document starts here; remove the ---")
                found = item
        return found

    def _item(self, event: events.Event, depth: int) -> Item:
        line = _line(event)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                hint = suggestion(event.anchor, self._anchors)
                # The alias is not quoted, because it may be a password that lacks its quotes.
                self._refuse(line, f"this `*` names no anchor that ends before it{hint}")
            source = self._anchors[event.anchor]
            self._measure(line, source.size, depth + source.depth)
            return Item(source.line, source.value, source.plain, source.size, source.depth)

        assert isinstance(event, events.ScalarEvent | events.CollectionStartEvent)
        if event.tag and event.tag not in _STANDARD_TAGS:
            self._refuse(line, "the tag is not supported; put text that starts with `!` in quotes")
        before = self._values
        # Long text counts as several values, so that aliases of it cannot fill the memory.
        self._measure(line, 1 + len(getattr(event, "value", "")) // 256, depth)
        if isinstance(event, events.ScalarEvent):
            item = Item(line, event.value, not event.style and not str(event.tag).endswith(":str"))
        else:
            children = self._children(depth + 1)
            is_list = isinstance(event, events.SequenceStartEvent)
            item = Item(line, children if is_list else self._mapping(children))
            item.depth = 1 + max((child.depth for child in children), default=0)
        item.size = self._values - before
        if event.anchor:
            self._anchors[event.anchor] = item
        return item

    def _children(self, depth: int) -> list[Item]:
        children = []
        while not isinstance(event := next(self._stream), events.CollectionEndEvent):
            children.append(self._item(event, depth))
        return children

    def _mapping(self, children: list[Item]) -> dict[str, Item]:
        merged: dict[str, Item] = {}
        own: dict[str, Item] = {}
        for key, item in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.value, str):
                self._refuse(key.line, "a key must be text")
            if key.value == "<<" and key.plain:
                more = self._merged(item, key.line)
                merged = merged | more if self._last_counts else more | merged
                continue
            if earlier := own.get(key.value):
                if not self._last_counts:
                    cause = f"is repeated (first on line {earlier.key_line})"
                    self._refuse(key.line, f"the key {quote(key.value)} {cause}")
                item.overrides = earlier.overrides or []
                item.overrides.append(earlier.key_line)
            item.key_line = key.line
            own[key.value] = item
        return merged | own

    def _merged(self, item: Item, line: int) -> dict[str, Item]:
        """Return the keys that one `<<` merges in. In a list of mappings, the first one wins."""
        merged: dict[str, Item] = {}
        for source in item.value if isinstance(item.value, list) else [item]:
            if not isinstance(source.value, dict):
                self._refuse(line, "<< takes a mapping, or a list of mappings")
            merged = source.value | merged
        return merged

    def _measure(self, line: int, size: int, depth: int) -> None:
        self._values += size
        if depth > limits.CONFIG_DEPTH:
            self._refuse(line, f"nesting is deeper than the limit of {limits.CONFIG_DEPTH}")
        if self._values > self._most_values:
            most = f"{self._most_values:,} values"
            self._refuse(line, f"with its aliases expanded, the file passes the limit of {most}")

    def _refuse(self, line: int, cause: str) -> NoReturn:
        raise ConfigError(Problem(self._path, line, cause))


def _line(event: events.Event) -> int:
    return int(event.start_mark.line) + 1
