"""What a change does to each key's fields. Those that stay may be secret, and are left out."""

from collections.abc import Iterator
from typing import Any

from nodeyard.migrations.documents import parse
from nodeyard.migrations.journal import Entry
from nodeyard.migrations.plugin import BadRecord


def describe(change: Entry, prefix: str) -> Iterator[dict[str, Any]]:
    for key, new in change.new.items():
        old = change.old[key]
        action = "delete" if new is None else "create" if old is None else "update"
        before, after = _fields(old), _fields(new)
        yield {
            "key": prefix + key,
            "action": action,
            "set": {name: each for name, each in after.items() if before.get(name, ...) != each},
            "unset": [name for name in before if name not in after],
        }


def _fields(text: str | None) -> dict[str, Any]:
    try:
        return {} if text is None else parse(text)
    except BadRecord:
        return {"": text}
