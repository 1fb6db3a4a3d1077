"""Checking plain parsed data. Each reader takes a value and its place, and raises Malformed."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from typing import Any, TypeVar

from nodeyard import limits
from nodeyard.placement.errors import Malformed, Place
from nodeyard.text import UNDECODABLE, quote, suggestion
from nodeyard.units import is_sized, parse_size

T = TypeVar("T")
D = TypeVar("D")
E = TypeVar("E", bound=StrEnum)
Reader = Callable[[Any, Place], T]

_NUMBER = re.compile(r"[-+]?(\.[0-9]+|[0-9]{1,30}(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._~-]*")
_DIGITS = 6


class Section:
    """A mapping with fixed keys, which may have `_` for `-`. A key with no value is absent."""

    __slots__ = ("_data", "_place", "_spellings")

    def __init__(self, data: Any, place: Place, known: Collection[str]) -> None:
        self._data = mapping(data, place)
        self._place = place
        self._spellings: dict[str, str] = {}
        for spelling in self._data:
            key = spelling if spelling in known else str(spelling).replace("_", "-")
            if key not in known:
                unspaced = key.partition(":")[0] in known
                hint = "; put a space after the colon" if unspaced else suggestion(key, known)
                raise Malformed((*place, str(spelling)), f"unknown key {quote(spelling)}{hint}")
            if self._spellings.setdefault(key, spelling) != spelling:
                raise Malformed((*place, spelling), f"it repeats {quote(self._spellings[key])}")

    def place(self, key: str) -> Place:
        return (*self._place, self._spellings.get(key, key))

    def get(self, key: str, read: Reader[T], default: D) -> T | D:
        spelling = self._spellings.get(key)
        if spelling is None or (value := self._data[spelling]) is None:
            return default
        return read(value, (*self._place, spelling))

    def need(self, key: str, read: Reader[T]) -> T:
        if (value := self.get(key, read, None)) is None:
            raise Malformed(self._place, f"the key '{key}' is missing")
        return value


@contextmanager
def inside(*place: str | int) -> Iterator[None]:
    """Put `place` before that of any fault."""
    try:
        yield
    except Malformed as error:
        raise Malformed((*place, *error.place), error.cause) from None


def mapping(value: Any, place: Place) -> Mapping[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, dict | Mapping):
        raise Malformed(place, "expected a mapping of `key: value`")
    return value


def without_anchors(data: Any) -> dict[str, Any]:
    """Leave out a file's top-level keys that start with `x-`, as in a config."""
    return {key: item for key, item in mapping(data, ()).items() if not str(key).startswith("x-")}


def sequence(value: Any, place: Place) -> list[Any] | tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        raise Malformed(place, "expected a list, such as [a, b]")
    return value


def at_most(count: int, limit: int, what: str, place: Place) -> None:
    if count > limit:
        raise Malformed(place, f"{count:,} {what} pass the limit of {limit:,}")


def any_text(value: Any, place: Place) -> str:
    """Numbers and booleans count, as in `rack: 12` or `ssd: true`."""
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


def text(value: Any, place: Place) -> str:
    found = any_text(value, place)
    if not found or found != found.strip():
        raise Malformed(place, f"{quote(found)} is empty, or has a space at one end")
    return found


def texts(value: Any, place: Place) -> tuple[str, ...]:
    return tuple([text(item, (*place, i)) for i, item in enumerate(sequence(value, place))])


def attributes(value: Any, place: Place) -> dict[str, str]:
    return {
        text(key, (*place, str(key))): any_text(item, (*place, key)).strip()
        for key, item in mapping(value, place).items()
    }


def name(value: Any, place: Place, longest: int = limits.MEMBER_NAME_LENGTH) -> str:
    """Read a name that goes into URLs and the store's keys."""
    found = value if isinstance(value, str) else any_text(value, place)
    if len(found) > longest:
        raise Malformed(place, f"the name is longer than the limit of {longest} characters")
    if not _NAME.fullmatch(found):
        rule = "use ASCII letters, digits and _, and after the first character also . - and ~"
        raise Malformed(place, f"{quote(found)} is not a valid name; {rule}")
    return found


def boolean(value: Any, place: Place) -> bool:
    if not isinstance(value, bool):
        raise Malformed(place, "expected true or false")
    return value


def choice(options: type[E]) -> Reader[E]:
    by_spelling = {option.value: option for option in options}

    def read(value: Any, place: Place) -> E:
        if isinstance(value, str) and value in by_spelling:
            return by_spelling[value]
        spelling = text(value, place)
        if found := by_spelling.get(spelling.lower().replace("_", "-")):
            return found
        raise Malformed(place, f"{quote(value)} is unknown{suggestion(spelling, by_spelling)}")

    return read


def number(value: Any, place: Place) -> float:
    """Read a number from 0 up. A whole one comes back as an int."""
    if type(value) is int and 0 <= value <= limits.AMOUNT:
        return value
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


def whole(value: Any, place: Place) -> int:
    found = number(value, place)
    if not isinstance(found, int):
        raise Malformed(place, f"expected a whole number, not {found}")
    return found


def size(value: Any, place: Place) -> float:
    """Read bytes: a number, or a size with its unit."""
    if not isinstance(value, str) or _NUMBER.fullmatch(value.strip()):
        return number(value, place)
    if value.lstrip().startswith("-"):
        raise Malformed(place, "it is negative; write a size from 0 up")
    try:
        parsed = parse_size(value)
    except ValueError as error:
        raise Malformed(place, str(error)) from None
    return number(parsed, place)


def whole_size(value: Any, place: Place) -> int:
    return round(size(value, place))


def amount(resource: str, value: Any, place: Place) -> float:
    """Any resource but `cores` may be written as a size."""
    if isinstance(value, str) and resource != "cores":
        unit_given = value.rstrip()[-1:].isalpha() and value.lstrip(" -.")[:1].isdigit()
        if unit_given or is_sized(resource):
            return size(value, place)
    return number(value, place)


def amounts(value: Any, place: Place) -> dict[str, float]:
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
