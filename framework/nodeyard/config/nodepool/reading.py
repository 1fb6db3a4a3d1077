"""From a file to a tree, allowing the two things that Nodepool takes and our own files do not."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from nodeyard import limits
from nodeyard.config import decoding, tree
from nodeyard.config.errors import ConfigError, Problem
from nodeyard.config.nodepool.notes import Note
from nodeyard.config.nodepool.reasons import OVERRIDDEN
from nodeyard.config.nodepool.values import Source, Value

_VARIABLE = re.compile(r"%\((NODEPOOL_\w{1,100})\)", re.ASCII)


def read(path: Path) -> Value:
    source = Source(path)
    text = _name_variables(decoding.read_text(path), source)
    root = tree.parse(path, _set_repeats_aside(text, source))
    if root is None:
        raise ConfigError(Problem(path, None, "is empty"))
    if not isinstance(root.value, dict):
        raise ConfigError(Problem(path, root.line, "expected lines of `key: value`"))
    return Value(source, root, (), root.line)


def _name_variables(text: str, source: Source) -> str:
    """Nodepool fills these in before it parses. To write ours would tie the config to a machine."""
    for number, line in enumerate(text.split("\n"), start=1):
        for name in () if line.lstrip().startswith("#") else _VARIABLE.findall(line):
            cause = f"%({name}) is read as the text {name}; put in its value, or ${{{name}}}"
            source.tell(Note(number, (), cause))
    return _VARIABLE.sub(r"\1", text)


def _set_repeats_aside(text: str, source: Source) -> str:
    """Of a repeated key, the last counts. Rename the others, so that they show as unread."""
    pieces, position = [], 0
    for key in sorted(_overridden_keys(text), key=lambda key: key.start_mark.index):
        if key.value == "<<":
            cause = "of several `<<` in one mapping the first counts here, and the last in Nodepool"
            source.tell(Note(key.start_mark.line + 1, (), cause))
            continue
        renamed = f"{key.value}{OVERRIDDEN}{key.start_mark.index}"
        pieces += [text[position : key.start_mark.index], json.dumps(renamed)]
        position = key.end_mark.index
    return "".join(pieces) + text[position:]


def _overridden_keys(text: str) -> Iterator[events.ScalarEvent]:
    # For each collection that is open: its first event, and those of its children.
    open_: list[list[events.Event]] = [[]]
    with suppress(YAMLError, AssertionError, ValueError, OverflowError):  # `tree` explains them
        for event in YAML(typ="safe", pure=True).parse(text):
            if isinstance(event, events.NodeEvent):
                open_[-1].append(event)
            if isinstance(event, events.CollectionStartEvent):
                open_.append([event])
                if len(open_) > limits.CONFIG_DEPTH + 2:
                    return
            elif isinstance(event, events.CollectionEndEvent):
                start, *children = open_.pop()
                last: dict[str, events.ScalarEvent] = {}
                for key in children[::2] if isinstance(start, events.MappingStartEvent) else ():
                    if isinstance(key, events.ScalarEvent):
                        if key.value in last:
                            yield last[key.value]
                        last[key.value] = key
