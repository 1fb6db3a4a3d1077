"""Keeping a lease's nodes in one zone, and trying another zone when that one is full."""

import math
from collections.abc import Iterable

from nodeyard.engine.nodes import nodes
from nodeyard.engine.state import State
from nodeyard.engine.state.provider import Provider
from nodeyard.model.records import Node

_FULL_SECONDS = 300.0


def update(state: State, provider: Provider, zones: tuple[str, ...]) -> None:
    if zones != provider.zones:
        provider.zones = zones
        nodes.review_unused(state, provider)


def last_full(provider: Provider, zone: str, labels: Iterable[str]) -> float:
    """Return when the zone was last full for one of the labels, or -inf if not recently."""
    times = (provider.full.get((label, zone), -math.inf) for label in labels)
    return max(times, default=-math.inf)


def to_launch_in(provider: Provider, label: str) -> str | None:
    return min(provider.zones, key=lambda zone: last_full(provider, zone, [label]), default=None)


def mark_full(state: State, node: Node) -> None:
    """Make launches of the node's label prefer other zones for five minutes."""
    if node.zone:
        provider, key = state.providers[node.provider], (node.label, node.zone)
        provider.full[key] = state.now
        slot = ("full", "/".join((provider.name, *key)))
        state.after(_FULL_SECONDS, slot, _reopen, provider, key)


def try_next_zone(state: State, node: Node) -> bool:
    """Mark the node's zone full. If another is not, restart its lease there and return True."""
    provider, lease = state.providers[node.provider], state.open_lease(node)
    if node.zone is None:
        return False
    mark_full(state, node)
    labels = lease.request.nodes if lease else [node.label]
    if all(last_full(provider, zone, labels) > -math.inf for zone in provider.zones):
        return False
    nodes.detach_siblings(state, node, f"lease {node.lease} left the full zone {node.zone}")
    return True


def reopen_all(provider: Provider, label: str) -> None:
    for zone in provider.zones:
        provider.full.pop((label, zone), None)


def _reopen(state: State, provider: Provider, key: tuple[str, str]) -> None:
    provider.full.pop(key, None)
