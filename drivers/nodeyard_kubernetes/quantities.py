"""Between Nodeyard's amounts and Kubernetes' quantities, which differ in names and in spelling."""

import functools
from collections.abc import Mapping

from nodeyard.sdk import Amounts

_THEIRS = {"cores": "cpu", "disk": "ephemeral-storage"}
_OURS = {theirs: ours for ours, theirs in _THEIRS.items()}
# The server takes any number, and one absurd pod must not spoil a whole listing.
_MOST = 2.0**53


def our_name(resource: str) -> str:
    return _OURS.get(resource, resource)


def as_quantities(amounts: Amounts) -> dict[str, str]:
    return {_THEIRS.get(name, name): quantity(amount) for name, amount in amounts.items()}


def as_amounts(quantities: Mapping[str, str] | None) -> dict[str, float]:
    return {our_name(name): amount(text) for name, text in (quantities or {}).items()}


def quantity(amount: float) -> str:
    """Spell it as text, and so that the server does not round it."""
    if amount != int(amount):
        return f"{max(round(amount * 1000), 1)}m"
    return f"{int(amount) >> 20}Mi" if amount and not amount % (1 << 20) else str(int(amount))


@functools.lru_cache(maxsize=1024)
def amount(quantity: str) -> float:
    from kubernetes.utils.quantity import parse_quantity

    return min(float(parse_quantity(quantity)), _MOST)  # type: ignore[no-untyped-call]
