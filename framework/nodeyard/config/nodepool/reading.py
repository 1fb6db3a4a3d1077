"""From a file to a tree, allowing the two things that Nodepool takes and our own files do not."""

import re
from pathlib import Path

from nodeyard.config import decoding, tree
from nodeyard.config.nodepool.notes import Note
from nodeyard.config.nodepool.values import Source, Value

_VARIABLE = re.compile(r"%\((NODEPOOL_\w{1,100})\)", re.ASCII)


def read(path: Path) -> Value:
    source = Source(path)
    text = _name_variables(decoding.read_text(path), source)
    root = tree.parse(path, text, last_counts=True)
    return Value(source, root, (), root.line)


def _name_variables(text: str, source: Source) -> str:
    """Nodepool fills these in before it parses. To write ours would tie the config to a machine."""
    for number, line in enumerate(text.split("\n"), start=1):
        for name in () if line.lstrip().startswith("#") else _VARIABLE.findall(line):
            cause = f"%({name}) is read as the text {name}; put in its value, or ${{{name}}}"
            source.tell(Note(number, (), cause))
    return _VARIABLE.sub(r"\1", text)
