"""The base class of the server's responses, and parsing them from JSON."""

import types
import typing
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any

T = typing.TypeVar("T", bound="_Response")


@typing.dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
class _FrozenDataclass:
    def __init_subclass__(cls) -> None:
        # Generating a docstring, __eq__ and __repr__ for every class would slow every command.
        cls.__doc__ = cls.__doc__ or "An answer of the server. See docs/reference/api.md."
        dataclass(cls, frozen=True, kw_only=True, eq=False, repr=False)


class _Response(_FrozenDataclass):
    json: dict[str, Any] = field(repr=False, compare=False)
    """The response's raw JSON, with any fields that a newer server has added."""

    def __repr__(self) -> str:
        shown = (each.name for each in fields(self) if each.repr)
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in shown)})"

    def __eq__(self, other: object) -> bool:
        return self._values() == other._values() if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._values())

    def _values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, each.name) for each in fields(self) if each.compare)


def parse(kind: type[T], data: dict[str, Any]) -> T:
    hints = {each.name: each.type for each in fields(kind) if each.name != "json"}
    return kind(json=data, **{name: _convert(data.get(name), hints[name]) for name in hints})


def _convert(value: Any, hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if value is None or hint is Any:
        return value
    if origin is types.UnionType:
        return _convert(value, arguments[0])
    if origin is list:
        return [_convert(item, arguments[0]) for item in value]
    if origin is dict:
        return {key: _convert(item, arguments[1]) for key, item in value.items()}
    if hint is datetime:
        return datetime.fromisoformat(value)
    return parse(hint, value) if issubclass(hint, _Response) else value
