"""The pydantic base model and field types of stack files, hosts files and resource records.

A field's parser can also be called directly, with the place to name if it raises Malformed.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from functools import cache
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, GetPydanticSchema, PlainValidator, ValidationError

from nodeyard.placement import scalars
from nodeyard.placement.errors import Malformed, Place
from nodeyard.util import limits
from nodeyard.util.text import UNDECODABLE, quote, suggestion
from nodeyard.util.units import is_sized, parse_size

T = TypeVar("T")

_NUMBER = re.compile(r"[-+]?(\.[0-9]+|[0-9]{1,30}(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._~-]*")
_DIGITS = 6
_CAUSES = {
    "dict_type": "expected a mapping of `key: value`",
    "tuple_type": "expected a list, such as [a, b]",
}


def _dashed(key: object) -> str:
    return str(key).replace("_", "-")


class Section(BaseModel, alias_generator=_dashed, defer_build=True):
    """A mapping with fixed keys, which may have `_` for `-`. A key with no value is absent."""

    @classmethod
    def read(cls, data: Any, place: Place = ()) -> Self:
        """Validate `data`, or raise Malformed for its first error."""
        known, given = cls.known_keys(), {}
        for spelling, value in mapping(data, place).items():
            if (key := _dashed(spelling)) not in known:
                unspaced = key.partition(":")[0] in known
                hint = "; put a space after the colon" if unspaced else suggestion(key, known)
                raise Malformed((*place, str(spelling)), f"unknown key {quote(spelling)}{hint}")
            if key in given:
                raise Malformed((*place, spelling), f"it repeats {quote(spelled(data, key))}")
            given[key] = value
        try:
            return cls.model_validate({k: v for k, v in given.items() if v is not None})
        except ValidationError as error:
            detail = error.errors()[0]
        key, steps = str(detail["loc"][0]), [s for s in detail["loc"][1:] if s != "[key]"]
        if detail["type"] == "missing":
            raise Malformed(place, f"the key '{key}' is missing")
        if not isinstance(inner := detail.get("ctx", {}).get("error"), Malformed):
            inner = Malformed((), _CAUSES.get(detail["type"], detail["msg"]))
        raise Malformed((*place, spelled(data, key), *steps, *inner.place), inner.cause)

    @classmethod
    @cache
    def known_keys(cls) -> set[str]:
        return set(map(_dashed, cls.model_fields))


def spelled(data: Mapping[str, Any], key: str) -> str:
    """Return a section's key as `data` spells it, so that an error finds the right line."""
    return next((spelling for spelling in data if _dashed(spelling) == key), key)


@contextmanager
def inside(*place: str | int) -> Iterator[None]:
    """Prefix `place` to the place of any Malformed error that the block raises."""
    try:
        yield
    except Malformed as error:
        raise Malformed((*place, *error.place), error.cause) from None


def mapping(value: Any, place: Place = ()) -> Mapping[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, dict | Mapping):
        raise Malformed(place, _CAUSES["dict_type"])
    return value


def without_anchors(data: Any) -> dict[str, Any]:
    """Drop the top-level keys that start with `x-`, which only hold YAML anchors."""
    return {key: item for key, item in mapping(data, ()).items() if not str(key).startswith("x-")}


def sequence(value: Any, place: Place = ()) -> list[Any] | tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        raise Malformed(place, _CAUSES["tuple_type"])
    return value


def at_most(count: int, limit: int, what: str, place: Place = ()) -> None:
    if count > limit:
        raise Malformed(place, f"{count:,} {what} pass the limit of {limit:,}")


def limited(limit: int, what: str) -> BeforeValidator:
    """Refuse a list or a mapping that is too long, before any of its items is validated."""

    def check(value: Any) -> Any:
        at_most(len(value) if isinstance(value, list | tuple | Mapping) else 0, limit, what)
        return value

    return BeforeValidator(check)


def any_text(value: Any, place: Place = ()) -> str:
    """Read text. Numbers and booleans are converted, as in `rack: 12` or `ssd: true`."""
    if not isinstance(value, str):
        if isinstance(value, bool):
            return str(value).lower()
        if not isinstance(value, int | float) or not abs(value) < 1e30:
            raise Malformed(place, "expected text")
        return str(value)
    if len(value) > limits.TEXT_LENGTH:
        raise Malformed(place, f"it is longer than the limit of {limits.TEXT_LENGTH} characters")
    if UNDECODABLE in value:
        raise Malformed(place, "this is not valid text; save the file as UTF-8")
    if not value.isprintable():
        raise Malformed(place, f"{quote(value)} has a character that cannot be printed")
    return value


def text(value: Any, place: Place = ()) -> str:
    found = any_text(value, place)
    if not found or found != found.strip():
        raise Malformed(place, f"{quote(found)} is empty, or has a space at one end")
    return found


def name(value: Any, place: Place = (), longest: int = limits.MEMBER_NAME_LENGTH) -> str:
    """Read a name that is safe to use in URLs and in the store's keys."""
    found = value if isinstance(value, str) else any_text(value, place)
    if len(found) > longest:
        raise Malformed(place, f"the name is longer than the limit of {longest} characters")
    if not _NAME.fullmatch(found):
        rule = "use ASCII letters, digits and _, and after the first character also . - and ~"
        raise Malformed(place, f"{quote(found)} is not a valid name; {rule}")
    return found


def _boolean(value: Any) -> bool:
    if isinstance(value, str):
        value = scalars.BOOLEANS.get(value)
    if not isinstance(value, bool):
        raise Malformed((), "expected true or false")
    return value


def choice(options: type[StrEnum]) -> PlainValidator:
    known = [option.value for option in options]

    def read(value: Any) -> StrEnum:
        if (spelling := _dashed(text(value).lower())) in known:
            return options(spelling)
        raise Malformed((), f"{quote(value)} is unknown{suggestion(text(value), known)}")

    return PlainValidator(read)


def number(value: Any, place: Place = ()) -> float:
    """Read a number that is not negative. A whole number is returned as an int."""
    value = _from_yaml(value, place)
    if isinstance(value, str) and _NUMBER.fullmatch(value := value.strip()):
        value = int(value) if value.isdecimal() else float(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
        shown = "this" if isinstance(value, dict | list) else quote(value)
        raise Malformed(place, f"{shown} is not a number")
    if value < 0:
        raise Malformed(place, "it is negative; write a number from 0 up")
    if value > limits.AMOUNT:
        raise Malformed(place, f"it is above the limit of {limits.AMOUNT:,}")
    return int(value) if value == int(value) else round(value, _DIGITS)


def _from_yaml(value: Any, place: Place = ()) -> Any:
    """Read numbers such as `0x1F` and `1_000`, and refuse an ambiguous leading zero."""
    if isinstance(value, scalars.Unquoted) and scalars.octal(value) is not None:
        raise Malformed(place, scalars.leading_zero(value))
    found = scalars.number(value) if isinstance(value, str) else None
    return value if found is None else found


def whole(value: Any, place: Place = ()) -> int:
    found = number(value, place)
    if not isinstance(found, int):
        raise Malformed(place, f"expected a whole number, not {found}")
    return found


def size(value: Any, place: Place = ()) -> float:
    """Read bytes: a number, or a size with its unit."""
    value = _from_yaml(value, place)
    if not isinstance(value, str) or _NUMBER.fullmatch(value.strip()):
        return number(value, place)
    if value.lstrip().startswith("-"):
        raise Malformed(place, "it is negative; write a size from 0 up")
    try:
        parsed = parse_size(value)
    except ValueError as error:
        raise Malformed(place, str(error)) from None
    return number(parsed, place)


def whole_size(value: Any, place: Place = ()) -> int:
    return round(size(value, place))


def amount(resource: str, value: Any, place: Place = ()) -> float:
    """Read an amount. That of any resource except `cores` may be a size with a unit."""
    if isinstance(value, str) and resource != "cores":
        unit_given = value.rstrip()[-1:].isalpha() and value.lstrip(" -.")[:1].isdigit()
        if unit_given or is_sized(resource):
            return size(value, place)
    return number(value, place)


def amounts(value: Any, place: Place = ()) -> dict[str, float]:
    given = mapping(value, place)
    at_most(len(given), limits.RESOURCE_NAMES, "resources", place)
    found = {}
    for key, item in given.items():
        where = (*place, key)
        if item is None:
            cure = "put a space after the colon" if ":" in str(key) else "give one, or remove it"
            raise Malformed(where, f"it has no amount; {cure}")
        found[text(key, where)] = amount(key, item, where)
    return found


Text = Annotated[str, PlainValidator(text)]
Name = Annotated[str, PlainValidator(name)]
Boolean = Annotated[bool, PlainValidator(_boolean)]
Number = Annotated[float, PlainValidator(number)]
Whole = Annotated[int, PlainValidator(whole)]
Size = Annotated[int, PlainValidator(whole_size)]
# Collections stop at their first error, or a huge file could produce millions of them.
_FAIL_FAST = GetPydanticSchema(lambda source, handler: {**handler(source), "fail_fast": True})
Items = Annotated[tuple[T, ...], _FAIL_FAST]
ByText = Annotated[dict[Text, T], _FAIL_FAST]
ByName = Annotated[dict[Name, T], _FAIL_FAST]
Unchecked = dict[Any, Any]
Attributes = ByText[Annotated[str, PlainValidator(lambda value: any_text(value).strip())]]
