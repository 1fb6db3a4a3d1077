"""The heuristics that choose a host for an item: first fit, best fit, worst fit and spread."""

from collections.abc import Callable

import numpy as np

from nodeyard.placement.problem import Level, Rule
from nodeyard.placement.solver.hostsets import Floats, HostSet, Indexes, to_flags
from nodeyard.placement.solver.layout import Layout
from nodeyard.placement.solver.rules import Apart

Fit = Callable[[Layout, int, HostSet, Floats], int]
"""Picks one of an item's possible hosts, given the total needs of the unplaced items."""


def first_fit(layout: Layout, item: int, options: HostSet, to_come: Floats) -> int:
    if used := options & layout.in_use_set:
        return (used & -used).bit_length() - 1
    return _idle_host(layout, options, to_come)


def best_fit(layout: Layout, item: int, options: HostSet, to_come: Floats) -> int:
    if used := options & layout.in_use_set:
        hosts = _listed(layout, used)
        return int(hosts[layout.spare[hosts].argmin()])
    return _idle_host(layout, options, to_come)


def worst_fit(layout: Layout, item: int, options: HostSet, to_come: Floats) -> int:
    """Choose the host with the most free capacity, whether or not it is in use."""
    hosts = _listed(layout, options)
    return int(hosts[layout.spare[hosts].argmax()])


def spread_fit(layout: Layout, item: int, options: HostSet, to_come: Floats) -> int:
    """Choose by fewest of the same kind on the host, then lowest usage, then zone and rack."""
    table = layout.table
    kin = np.zeros(table.size)
    for kind in {member.kind for member in layout.items[item].members}:
        kin += layout.kinds.on_hosts(kind)
    hosts = _listed(layout, options)
    hosts = _lowest(hosts, kin[hosts])
    left = layout.free.take(hosts, axis=1) - layout.model.needs[item][:, None]
    usable = table.usable.take(hosts, axis=1)
    hosts = _lowest(hosts, -table.weights @ (left / np.maximum(usable, 1e-9)), within=1e-5)
    for level in (Level.ZONE, Level.RACK):
        if len(hosts) > 1 and len((domains := table.domains(level)).hosts) > 1:
            hosts = _lowest(hosts, np.bincount(domains.array, kin)[domains.array[hosts]])
    return int(hosts[0])


def choose(layout: Layout, item: int, options: HostSet, fit: Fit, to_come: Floats) -> int:
    """Choose the preferred host, or else apply `fit` to each quorum's least crowded domains."""
    prefer: int | None = layout.items[item].prefer
    if prefer is not None and options >> prefer & 1:
        return prefer
    return fit(layout, item, least_crowded(layout, item, options), to_come)


def least_crowded(layout: Layout, item: int, options: HostSet) -> HostSet:
    for tally, role in layout.items[item].roles.items():
        if isinstance(tally, Apart) and tally.group.rule is Rule.QUORUM:
            options = tally.least_crowded(role, options)
    return options


def _idle_host(layout: Layout, options: HostSet, to_come: Floats) -> int:
    """Return the smallest of the hosts that can hold the most of the unplaced items' needs."""
    if layout.table.uniform:
        return (options & -options).bit_length() - 1
    hosts = _listed(layout, options)
    held = layout.table.worth @ np.minimum(layout.free.take(hosts, axis=1), to_come[:, None])
    hosts = _lowest(hosts, -held)
    return int(hosts[layout.spare[hosts].argmin()])


def _listed(layout: Layout, hosts: HostSet) -> Indexes:
    return to_flags(hosts, layout.table.size).nonzero()[0]


def _lowest(hosts: Indexes, scores: Floats | Indexes, within: float = 1e-9) -> Indexes:
    lowest: Indexes = hosts[scores <= scores.min() + within]
    return lowest
