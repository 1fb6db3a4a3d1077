"""Resolves the values that YAML 1.1 and 1.2 read differently, using the type of each field."""

import dataclasses
import enum
import numbers
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import BaseModel, SecretBytes, SecretStr

from nodeyard.config.document import Document
from nodeyard.config.errors import Problem
from nodeyard.config.settings import ProviderSettings
from nodeyard.placement import scalars
from nodeyard.placement.errors import Place

# These Kubernetes keys hold file permissions, so a leading zero there always means octal.
_FILE_MODES = ("mode", "defaultMode")


class _Kind(enum.Enum):
    TEXT = enum.auto()
    NUMBER = enum.auto()
    BOOLEAN = enum.auto()


def settle(document: Document, place: Place, data: Any, model: type[BaseModel]) -> list[Problem]:
    """Resolve the ambiguous values in `data` in place, and return those that stay ambiguous."""
    problems = []
    for holder, steps in _scalars(data, ()):
        spelling = document.spellings.get((*place, *steps))
        if spelling is None or not scalars.depends_on_version(spelling):
            continue
        try:
            holder[steps[-1]] = _meaning(spelling, steps, _kinds(model, steps))
        except ValueError as error:
            problems.append(document.problem((*place, *steps), str(error)))
    return problems


def _scalars(data: Any, steps: Place) -> Iterator[tuple[Any, Place]]:
    """Yield the place of each scalar, with the mapping or list that holds it."""
    for step, value in data.items() if isinstance(data, dict) else enumerate(data):
        if isinstance(value, dict | list):
            yield from _scalars(value, (*steps, step))
        else:
            yield data, (*steps, step)


def _meaning(spelling: str, steps: Place, kinds: set[_Kind]) -> object:
    """Return the only value that the spelling can mean in this field, or raise ValueError."""
    may_be_text = _Kind.TEXT in kinds
    if spelling in scalars.BOOLEANS:
        if may_be_text and _Kind.BOOLEAN in kinds:
            word = str(scalars.BOOLEANS[spelling]).lower()
            cause = f"{spelling} is {word} in YAML 1.1 and text in YAML 1.2"
            raise ValueError(f"{cause}; write {word}, or put it in quotes")
        return spelling  # a field that takes only true or false reads these words itself
    if _Kind.NUMBER not in kinds:
        return spelling
    octal = scalars.octal(spelling)
    if steps[-1] in _FILE_MODES or (octal is None and not may_be_text):
        return scalars.number(spelling) if octal is None else octal
    if "env" in steps:  # a container's variable may hold a password, so it is not shown
        raise ValueError("readers of YAML differ on this value; put it in quotes")
    if octal is None:
        cause = f"{spelling} may be a number or text; write {scalars.number(spelling)}"
    else:
        cause = scalars.leading_zero(spelling)
    raise ValueError(f"{cause}, or put it in quotes" if may_be_text else cause)


def _kinds(hint: Any, steps: Place) -> set[_Kind]:
    """Return the kinds of scalar that a type accepts at `steps`. An unknown type accepts all."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return _kinds(arguments[0], steps)
    if origin is Literal:
        return {kind for value in arguments for kind in _kinds(type(value), steps)}
    if origin in (typing.Union, types.UnionType):
        return {kind for choice in arguments for kind in _kinds(choice, steps)}
    kind = origin or hint
    if not isinstance(kind, type):
        return set(_Kind)
    if kind is types.NoneType:
        return set()
    if issubclass(kind, str | bytes | PurePath | SecretStr | SecretBytes):
        return {_Kind.TEXT}
    if kind is bool:
        return {_Kind.BOOLEAN}
    if issubclass(kind, numbers.Number):
        return {_Kind.NUMBER}
    if issubclass(kind, enum.Enum):
        return {each for member in kind for each in _kinds(type(member.value), steps)}
    if kind is ProviderSettings and steps[:1] in (("options",), ("labels",)):
        return {_Kind.TEXT}  # left as written, until the driver's own model reads it
    return _kinds(_item_type(kind, arguments, steps[0]), steps[1:]) if steps else set(_Kind)


def _item_type(kind: type, arguments: tuple[Any, ...], step: str | int) -> Any:
    if issubclass(kind, BaseModel):
        fields = kind.model_fields.items()
        # An unknown key accepts nothing, so that no error here quotes its possibly secret value.
        other = types.NoneType if kind.model_config.get("extra") == "forbid" else Any
        return next((f.annotation for name, f in fields if step in (name, f.alias)), other)
    if dataclasses.is_dataclass(kind) or typing.is_typeddict(kind):
        return kind.__annotations__.get(str(step), Any)
    if not arguments or not issubclass(kind, Iterable):
        return Any
    if issubclass(kind, Mapping):
        return arguments[-1]
    if kind is tuple and ... not in arguments:
        return dict(enumerate(arguments)).get(step, Any) if isinstance(step, int) else Any
    return arguments[0]
