"""JSON that another program wrote, read and written so that no number loses a digit."""

import json
from dataclasses import dataclass
from typing import Any, NoReturn

from nodeyard.migrations.plugin import BadRecord


@dataclass(frozen=True, slots=True)
class Real:
    """A number with a point or an exponent, as it was spelled."""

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


def spell(value: Any) -> str:
    if isinstance(value, dict):
        fields = [f"{json.dumps(name)}:{spell(each)}" for name, each in value.items()]
        return "{" + ",".join(fields) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(spell, value)) + "]"
    if type(value) is int:
        return str(value)
    return value.text if isinstance(value, Real) else json.dumps(value)
