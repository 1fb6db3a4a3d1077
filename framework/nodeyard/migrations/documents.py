"""Reading, writing and comparing another program's JSON, so that no number loses a digit."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from nodeyard.migrations.journal import Entry
from nodeyard.migrations.plugin import BadRecord


@dataclass(frozen=True, slots=True)
class Real:
    """A number with a decimal point or an exponent, kept as its original text."""

    text: str


def _refuse(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a number")


_DECODER = json.JSONDecoder(parse_float=Real, parse_constant=_refuse)


def parse(text: str, subject: str = "it") -> dict[str, Any]:
    try:
        document = _DECODER.decode(text.encode().decode())
    except UnicodeError:
        raise BadRecord(f"{subject} is not UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise BadRecord(f"{subject} is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise BadRecord(f"{subject} is not a JSON object")
    return document


def serialize(value: Any) -> str:
    if isinstance(value, dict):
        fields = [f"{json.dumps(name)}:{serialize(each)}" for name, each in value.items()]
        return "{" + ",".join(fields) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(serialize, value)) + "]"
    if type(value) is int:
        return str(value)
    return value.text if isinstance(value, Real) else json.dumps(value)


def describe(change: Entry, prefix: str) -> Iterator[dict[str, Any]]:
    """Yield how each key's fields change. Unchanged fields may be secret, so they are left out."""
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
