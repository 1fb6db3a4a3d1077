"""Which of an item's options is best, by each strategy."""

from collections.abc import Callable

import numpy as np

from nodeyard.placement.problem import Level, Rule
from nodeyard.placement.solver.hostsets import Floats, HostSet, Indexes, to_flags
from nodeyard.placement.solver.layout import Layout
from nodeyard.placement.solver.rules import Apart

Fit = Callable[[Layout, int, HostSet, Floats], int]
"""Picks one of an item's options, given what all the items still to come need."""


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
    """Take the host with the most room, idle or not."""
    hosts = _listed(layout, options)
    return int(hosts[layout.spare[hosts].argmax()])


def spread_fit(layout: Layout, item: int, options: HostSet, to_come: Floats) -> int:
    """Fewest of its kind, then lowest resulting usage, then fewest in the zone and the rack."""
    site = layout.site
    kin = np.zeros(site.size)
    for kind in {member.kind for member in layout.items[item].members}:
        kin += layout.kinds.on_hosts(kind)
    hosts = _listed(layout, options)
    hosts = _lowest(hosts, kin[hosts])
    left = layout.room.take(hosts, axis=1) - layout.model.needs[item][:, None]
    usable = site.usable.take(hosts, axis=1)
    hosts = _lowest(hosts, -site.weights @ (left / np.maximum(usable, 1e-9)), within=1e-5)
    for level in (Level.ZONE, Level.RACK):
        if len(hosts) > 1 and len((domains := site.domains(level)).hosts) > 1:
            hosts = _lowest(hosts, np.bincount(domains.array, kin)[domains.array[hosts]])
    return int(hosts[0])


def choose(layout: Layout, item: int, options: HostSet, fit: Fit, to_come: Floats) -> int:
    """Take the preferred host, or else the best fit among the least crowded of each quorum."""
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
    """Return the smallest of the hosts that can hold the most of what is to come."""
    if layout.site.uniform:
        return (options & -options).bit_length() - 1
    hosts = _listed(layout, options)
    held = layout.site.worth @ np.minimum(layout.room.take(hosts, axis=1), to_come[:, None])
    hosts = _lowest(hosts, -held)
    return int(hosts[layout.spare[hosts].argmin()])


def _listed(layout: Layout, hosts: HostSet) -> Indexes:
    return to_flags(hosts, layout.site.size).nonzero()[0]


def _lowest(hosts: Indexes, scores: Floats | Indexes, within: float = 1e-9) -> Indexes:
    lowest: Indexes = hosts[scores <= scores.min() + within]
    return lowest
