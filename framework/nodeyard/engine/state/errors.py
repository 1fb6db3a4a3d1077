"""The error with which the engine rejects a command."""

from collections.abc import Mapping
from typing import TypeVar

from nodeyard.util.text import quote, suggestion

T = TypeVar("T")


class Refused(Exception):
    """A command was not carried out, and changed nothing. `code` is part of the API."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def find(kind: str, name: str, among: Mapping[str, T], *, suggest: bool = True) -> T:
    """Return `among[name]`, or raise Refused, by default suggesting the closest name."""
    if name not in among:
        hint = ""
        if suggest:
            hint = suggestion(name, among) if among else f"; this server has no {kind}s"
        raise Refused("not-found", f"there is no {kind} {quote(name)}{hint}")
    return among[name]
