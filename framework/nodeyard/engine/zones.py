"""Keeping a lease's nodes in one of a provider's zones, and moving on when that is full."""

import math
from collections.abc import Iterable

from nodeyard.engine import nodes
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.model.records import Node

_FULL_SECONDS = 300.0


def take_in(state: State, provider: Provider, zones: tuple[str, ...]) -> None:
    if zones != provider.zones:
        provider.zones = zones
        nodes.review_unused(state, provider)


def last_full(provider: Provider, zone: str, labels: Iterable[str]) -> float:
    """Return when the zone last had no host for one of the labels: -inf if not lately."""
    times = (provider.full.get((label, zone), -math.inf) for label in labels)
    return max(times, default=-math.inf)


def to_launch_in(provider: Provider, label: str) -> str | None:
    return min(provider.zones, key=lambda zone: last_full(provider, zone, [label]), default=None)


def pass_over(state: State, node: Node) -> None:
    """Let the node's label try other zones first, for a while."""
    if node.zone:
        provider, key = state.providers[node.provider], (node.label, node.zone)
        provider.full[key] = state.now
        state.after(
            _FULL_SECONDS, ("full", "/".join((provider.name, *key))), _reopen, provider, key
        )


def move_on(state: State, node: Node) -> bool:
    """Note that the node found no host. If another zone is worth a try, send its lease there."""
    provider, lease = state.providers[node.provider], state.open_lease(node)
    if node.zone is None:
        return False
    pass_over(state, node)
    labels = lease.request.nodes if lease else [node.label]
    if all(last_full(provider, zone, labels) > -math.inf for zone in provider.zones):
        return False
    nodes.detach_companions(state, node, f"lease {node.lease} left the full zone {node.zone}")
    return True


def _reopen(state: State, provider: Provider, key: tuple[str, str]) -> None:
    provider.full.pop(key, None)
