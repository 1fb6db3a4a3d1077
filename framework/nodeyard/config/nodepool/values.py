"""Reads a Nodepool file, and tracks which values are used so that none is dropped silently."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from nodeyard.config import text_file, yaml_tree
from nodeyard.config.errors import ConfigError, Problem
from nodeyard.config.nodepool import scalars
from nodeyard.config.nodepool.notes import Note, reason_for
from nodeyard.config.yaml_tree import Item
from nodeyard.util import limits
from nodeyard.util.text import UNDECODABLE, shorten

_MOST_READS = 2 * limits.CONFIG_VALUES
_VARIABLE = re.compile(r"%\((NODEPOOL_\w{1,100})\)", re.ASCII)
_LARGEST = 1e15
_BROKEN = re.compile(f"[{UNDECODABLE}\ud800-\udfff]")
_NOT_TEXT = "this is not valid text; save the file as UTF-8"
_OVERRIDDEN = "left out: the key is given again below, and the last counts"


class Source:
    """The notes and the count of reads that all values of one file share."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._notes: dict[Note, None] = {}
        self._reads = 0

    def tell(self, note: Note) -> None:
        self._notes[note] = None

    def notes(self) -> list[Note]:
        return sorted(self._notes, key=lambda note: note.line)

    def count(self, size: int) -> None:
        """Limit the values read. Inheritance lets a small file expand to a huge config."""
        self._reads += size
        if self._reads > _MOST_READS:
            cause = f"with inherited values, the file passes the limit of {_MOST_READS:,} values"
            raise ConfigError(Problem(self.path, None, cause))


class Value:
    """A value that is false if absent. Reading it as the wrong type gives None and adds a note."""

    def __init__(self, source: Source, item: Item | None, steps: tuple[str, ...], line: int):
        self.source = source
        self._item = item
        self._steps = steps
        self._line = line
        self._keys: dict[str, Value] = {}
        self._entries: list[Value] | None = None
        self._used = False

    def __bool__(self) -> bool:
        return self._item is not None and _scalar(self._item) is not None

    def __getitem__(self, key: str) -> "Value":
        if key not in self._keys:
            item = self._mapping().get(key)
            # In `key:value` without a space, the part after the colon may be a secret.
            step = "." + shorten(key.partition(":")[0], 70)
            line = item.key_line if item else self._line
            self._keys[key] = Value(self.source, item, (*self._steps, step), line)
        return self._keys[key]

    def note(self, cause: str) -> None:
        self.source.tell(Note(self._line, self._steps, cause))

    def leave_out(self, cause: str) -> None:
        """Note that this value is left out. Nothing inside it gets a note of its own."""
        self._used = True
        self.note(f"left out: {cause}")

    def text(self) -> str | None:
        if not (item := self._take()):
            return None
        if not isinstance(item.value, str) or _BROKEN.search(item.value):
            self.leave_out(_NOT_TEXT if isinstance(item.value, str) else "expected text")
            return None
        if str(_scalar(item)) != item.value:
            self.note("kept as it is written, though without quotes Nodepool read another value")
        return item.value

    def number(self) -> float | None:
        if not (item := self._take()):
            return None
        if isinstance(value := _scalar(item), str | int | float) and not isinstance(value, bool):
            with suppress(ValueError):
                if abs(number := float(value)) < _LARGEST:
                    return int(number) if number.is_integer() else number
        self.leave_out("expected a number")
        return None

    def number_or(self, default: float) -> float:
        return default if (number := self.number()) is None else number

    def flag(self) -> bool | None:
        if not (item := self._take()):
            return None
        if isinstance(value := _scalar(item), list | dict):
            self.leave_out("expected true or false")
            return None
        if isinstance(value, str) and value.lower() not in ("", "true", "yes", "on"):
            self.note("taken as true, as Nodepool takes any text here")
        return bool(value)

    def texts(self) -> list[str]:
        return [text for entry in self.entries() if (text := entry.text()) is not None]

    def data(self) -> Any:
        """Return the value and everything inside it as plain data."""
        if not (item := self._take()):
            return None
        try:
            return _data(item)
        except UnicodeError:
            self.leave_out(_NOT_TEXT)
            return None

    def pairs(self) -> Iterator[tuple[str, "Value"]]:
        """Yield the items of a mapping whose keys the user chooses."""
        for key in self._mapping():
            if _BROKEN.search(key):
                self[key].leave_out(_NOT_TEXT)
            else:
                yield key, self[key]

    def text_mapping(self) -> dict[str, str]:
        found = {key: value.text() if value else "" for key, value in self.pairs()}
        return {key: text for key, text in found.items() if text is not None}

    def entries(self) -> list["Value"]:
        """Return the items of a list. A single value counts as a list of one."""
        if self._entries is None:
            given = self._item if self else None
            items = (given.value if isinstance(given.value, list) else [given]) if given else []
            self._entries = [
                Value(self.source, item, (*self._steps, f"[{_title(item, index)}]"), item.line)
                for index, item in enumerate(items)
            ]
        return self._entries

    def named(self, key: str = "name") -> dict[str, "Value"]:
        """Return a list's entries by name. If a name repeats, the last wins, as in Nodepool."""
        found: dict[str, Value] = {}
        for entry in self.entries():
            if name := entry[key].text():
                if name in found:
                    found[name].leave_out("a later entry has the same name")
                found[name] = entry
            elif not entry._used:
                entry.leave_out(f"it has no `{key}`")
        return found

    def note_the_rest(self) -> None:
        """Add a note for everything inside this value that was never read."""
        if self._used:
            return
        for entry in self._entries or ():
            entry._note_if_unused()
        for key, item in self._mapping().items() if self._keys else ():
            if key in self._keys:
                self[key]._note_if_unused()
            else:
                self[key].leave_out(reason_for(key))
            for line in item.overrides or ():
                self.source.tell(Note(line, self[key]._steps, _OVERRIDDEN))

    def _note_if_unused(self) -> None:
        if self._keys or self._entries is not None:
            self.note_the_rest()
        elif self and not self._used and self._item and self._item.value != {}:
            self.leave_out("it has no effect here")

    def _take(self) -> Item | None:
        if self._item is None or not self:
            return None
        self._used = True
        self.source.count(self._item.size)
        return self._item

    def _mapping(self) -> dict[str, Item]:
        if self._item and isinstance(self._item.value, dict):
            return self._item.value
        if self:
            self.leave_out("expected a mapping of `key: value`")
        return {}


def _scalar(item: Item) -> object:
    return scalars.resolve(item.value) if item.plain and isinstance(item.value, str) else item.value


def _data(item: Item) -> object:
    if isinstance(item.value, list):
        return [_data(child) for child in item.value]
    if any(map(_BROKEN.search, [item.value] if isinstance(item.value, str) else item.value)):
        raise UnicodeError
    if isinstance(item.value, dict):
        return {key: _data(child) for key, child in item.value.items()}
    return _scalar(item)


def _title(entry: Item, index: int) -> str:
    keys = entry.value if isinstance(entry.value, dict) else {}
    name = keys.get("name") or keys.get("tenant-name")
    return shorten(name.value, 70) if name and isinstance(name.value, str) else str(index)


def read_file(path: Path) -> Value:
    """Parse a file. `%(NODEPOOL_X)` becomes its name: its value here may not suit the server."""
    source, text = Source(path), text_file.read_text(path)
    for number, line in enumerate(text.split("\n"), start=1):
        for name in () if line.lstrip().startswith("#") else _VARIABLE.findall(line):
            cause = f"%({name}) is read as the text {name}; put in its value, or ${{{name}}}"
            source.tell(Note(number, (), cause))
    root = yaml_tree.parse(path, _VARIABLE.sub(r"\1", text), last_counts=True)
    return Value(source, root, (), root.line)
