"""Converts between Nodeyard's amounts and Kubernetes' quantities, which differ in name and form."""

import functools
import re
from collections.abc import Mapping

from nodeyard.sdk import Amounts

_THEIRS = {"cores": "cpu", "disk": "ephemeral-storage"}
_OURS = {theirs: ours for ours, theirs in _THEIRS.items()}
# Amounts are capped: the server accepts any number, and one huge pod must not fail a listing.
_MOST = 2.0**53
_DECIMAL = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_QUANTITY = re.compile(
    r"(?P<number>[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+))"
    r"(?:(?P<binary>[KMGTPE])i|(?P<decimal>[numkMGTPE])|[eE](?P<exponent>[-+]?[0-9]+))?"
)


def our_name(resource: str) -> str:
    return _OURS.get(resource, resource)


def as_quantities(amounts: Amounts) -> dict[str, str]:
    return {_THEIRS.get(name, name): quantity(amount) for name, amount in amounts.items()}


def as_amounts(quantities: Mapping[str, str] | None) -> dict[str, float]:
    return {our_name(name): amount(text) for name, text in (quantities or {}).items()}


def quantity(amount: float) -> str:
    """Format an amount as a Kubernetes quantity that the server will not round."""
    if amount != int(amount):
        return f"{max(round(amount * 1000), 1)}m"
    return f"{int(amount) >> 20}Mi" if amount and not amount % (1 << 20) else str(int(amount))


@functools.lru_cache(maxsize=1024)
def amount(quantity: str) -> float:
    """Parse a quantity, or raise ValueError. The library's parser is too slow to import."""
    if not (parts := _QUANTITY.fullmatch(quantity)):
        raise ValueError("expected a Kubernetes quantity, such as 2, 0.5 or 500m")
    exponent = parts["exponent"] or _DECIMAL.get(parts["decimal"], 0)
    shift = 10 * ("KMGTPE".index(parts["binary"]) + 1) if parts["binary"] else 0
    return min(float(f"{parts['number']}e{exponent}") * (1 << shift), _MOST)
