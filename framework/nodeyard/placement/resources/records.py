"""What the built-in plugins share in reading requests, records and allocations."""

from collections.abc import Sequence
from typing import Any, TypeVar

from nodeyard.placement import values
from nodeyard.placement.errors import Place
from nodeyard.placement.problem import Allocation

T = TypeVar("T")
N = TypeVar("N", int, float)


def keyed(read: values.Reader[T]) -> values.Reader[dict[str, T]]:
    def read_all(value: Any, place: Place) -> dict[str, T]:
        return {
            values.text(key, (*place, key)): read(item, (*place, key))
            for key, item in values.mapping(value, place).items()
        }

    return read_all


def settle(
    layers: Sequence[values.Section], key: str, read: values.Reader[N], plain: N
) -> tuple[N, N]:
    """Return a request and its limit, from KEY-request, KEY-limit and KEY, which is both.

    A limit of 0 is none. No layer lowers what another asked for.
    """
    request: N = plain
    limit: N = 0
    for layer in layers:
        both = layer.get(key, read, 0)
        own_limit = layer.get(f"{key}-limit", read, both)
        request = max(request, layer.get(f"{key}-request", read, both)) or own_limit
        limit = max(limit, own_limit)
    return request, max(limit, request) if limit else 0


def differs(allocation: Allocation, expected: Allocation) -> str | None:
    for key in {**expected, **allocation}:
        if key not in expected or allocation.get(key) != expected[key]:
            return f"its {key} is not what was asked for"
    return None
