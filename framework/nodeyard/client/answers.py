"""What all of the server's answers share, and reading them from JSON."""

import dataclasses
import types
import typing
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

T = typing.TypeVar("T", bound="_Answer")


@typing.dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
def answer(kind: type[T]) -> type[T]:
    """Make a frozen dataclass. Compiling every method for each would slow every command's start."""
    kind.__doc__ = kind.__doc__ or "An answer of the server. docs/api.md explains the fields."
    return dataclass(kind, frozen=True, kw_only=True, eq=False, repr=False)


@answer
class _Answer:
    json: dict[str, Any] = field(repr=False, compare=False)
    """The answer as it came, with any fields that a newer server has added."""

    def __repr__(self) -> str:
        shown = (each.name for each in dataclasses.fields(self) if each.repr)
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in shown)})"

    def __eq__(self, other: object) -> bool:
        return self._values() == other._values() if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._values())

    def _values(self) -> tuple[Any, ...]:
        return tuple(getattr(self, each.name) for each in dataclasses.fields(self) if each.compare)


def parse(kind: type[T], data: dict[str, Any]) -> T:
    fields = (each for each in dataclasses.fields(kind) if each.name != "json")
    values = {each.name: _convert(data.get(each.name), each.type) for each in fields}
    return kind(json=data, **values)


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
    return parse(hint, value) if issubclass(hint, _Answer) else value
