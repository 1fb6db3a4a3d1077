"""Ids of nodes, leases and uploads: a kind, the term that issued the id, and a serial."""

import re
from collections.abc import Mapping

from nodeyard.model.records import Term

_ID = re.compile(r"([a-z])-([a-z0-9]+)-([1-9][0-9]{0,17})")


def serial_of(identifier: str) -> int:
    """Return the serial number in an id. Serials increase in order of creation."""
    return int(identifier.rpartition("-")[2])


def was_issued(identifier: str, terms: Mapping[str, Term], kind: str = "n") -> bool:
    """Return whether this store issued `identifier`, which may be any text from a provider."""
    match = _ID.fullmatch(identifier)
    if not match or match[1] != kind or not (term := terms.get(match[2])):
        return False
    return term.first <= int(match[3]) <= term.last
