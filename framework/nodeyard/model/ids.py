"""Ids of nodes and leases: a kind, the term that issued the id, and a serial."""

import re
from collections.abc import Mapping

from nodeyard.model.records import Term

_NODE_ID = re.compile(r"n-([a-z0-9]+)-([1-9][0-9]{0,17})")


def serial_of(identifier: str) -> int:
    """Return the serial of an id that we issued. Serials give the order of arrival."""
    return int(identifier.rpartition("-")[2])


def was_issued(node_id: str, terms: Mapping[str, Term]) -> bool:
    """Say whether this store issued `node_id`, which may be any text from a provider."""
    match = _NODE_ID.fullmatch(node_id)
    if not match or not (term := terms.get(match[1])):
        return False
    return term.first <= int(match[2]) <= term.last
