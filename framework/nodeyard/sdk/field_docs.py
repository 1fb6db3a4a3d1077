"""Adds the meanings of a record's fields to its docstring, so that `help` shows them.

Python discards the string that follows a field, so it is read from the source.
"""

import ast
import inspect
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T", bound=type)


def field_docs(kind: type) -> dict[str, str]:
    """Return the text under each attribute that the class itself declares."""
    found = {}
    for first, second in pairwise(ast.parse(inspect.getsource(kind)).body[0].body):  # type: ignore[attr-defined]
        match first, second:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found


class _Docstring:
    """Reads the source at first use, since doing so at import would slow every command."""

    def __init__(self, kind: type) -> None:
        self._kind, self._own = kind, inspect.cleandoc(kind.__doc__ or "")

    def __get__(self, instance: object, owner: type) -> str:
        return _describe(self._kind, self._own)


@cache
def _describe(kind: type, own: str) -> str:
    with suppress(OSError):  # the source is not installed
        lines = (f"    {name}: {text}" for name, text in field_docs(kind).items())
        return "\n".join([own, "", "Fields:", *lines])
    return own


def with_field_docs(kind: T) -> T:
    kind.__doc__ = _Docstring(kind)  # type: ignore[assignment]
    return kind
