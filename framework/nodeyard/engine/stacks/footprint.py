"""Computes surcharges: what stacks use of hosts beyond their labels' cost.

Surcharges count against tenant limits. They arise when a member's `resources` exceed its label's,
or when an exclusive member keeps other nodes off its host.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from nodeyard.engine.stacks import members
from nodeyard.engine.state import State
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.stacks import Action, Draft, Stack
from nodeyard.model.records import StackRecord
from nodeyard.placement.problem import Booking, Rule
from nodeyard.placement.stack import entry_of
from nodeyard.sdk import Amounts, add, subtract


@dataclass(frozen=True, slots=True)
class _Placed:
    tenant: str
    label: str
    booking: Booking
    has_resources: bool
    is_exclusive: bool


def applies_to(record: StackRecord) -> bool:
    """Say whether a stack can have a surcharge."""
    spec = record.spec
    return record.has_hosts and (
        any(node.resources for node in spec.nodes.values())
        or any(group.type is Rule.EXCLUSIVITY for group in spec.groups.values())
    )


def recount(state: State, provider: Provider) -> None:
    stacks = (each for each in members.stacks_on(state, provider) if applies_to(each.record))
    state.set_surcharges(provider, _surcharges(provider, _placed(state, stacks)))


def after(state: State, draft: Draft, bookings: Mapping[str, Booking]) -> Amounts:
    """Return the tenant's surcharge on the provider once the members have these new bookings."""
    record, provider = draft.record, state.providers[draft.record.provider]
    stacks = (each for each in members.stacks_on(state, provider) if each.name != record.id)
    placed = list(_placed(state, (each for each in stacks if each.record.tenant == record.tenant)))
    old, new = state.stacks.get(record.id), Stack(record)
    for member in record.members:
        # A moving member uses both hosts until the move ends.
        stays = draft.actions.get(member) in (None, Action.MIGRATE, Action.RELOCATE)
        own = list(_bookings(state, old, member)) if old and stays else []
        placed += _describe(new, member, [*own, *filter(None, [bookings.get(member)])])
    return _surcharges(provider, placed).get(record.tenant, {})


def _placed(state: State, stacks: Iterable[Stack]) -> Iterator[_Placed]:
    for stack in stacks:
        for member in stack.leases:
            yield from _describe(stack, member, _bookings(state, stack, member))


def _bookings(state: State, stack: Stack, member: str) -> Iterator[Booking]:
    for lease in stack.open_leases(member):
        if lease.site and lease.site.booking:
            yield lease.site.booking
        if (node := members.node_of(state, lease)) and node.move:
            yield node.move.booking


def _describe(stack: Stack, member: str, bookings: Iterable[Booking]) -> list[_Placed]:
    record = stack.record
    node = record.spec.nodes[entry_of(record.spec, member) or ""]
    is_exclusive = member in stack.outline.exclusive
    return [
        _Placed(record.tenant, node.label or "", booking, bool(node.resources), is_exclusive)
        for booking in bookings
    ]


def _surcharges(provider: Provider, placed: Iterable[_Placed]) -> dict[str, Amounts]:
    extras: list[tuple[_Placed, Amounts]] = []
    by_host: dict[str, list[_Placed]] = {}
    for each in placed:
        if each.has_resources:
            usual = _demand(provider, each.label)
            taken = each.booking.amounts
            extras.append((each, {name: taken[name] - usual.get(name, 0) for name in taken}))
        if each.is_exclusive:
            by_host.setdefault(each.booking.host, []).append(each)
    for name, on_host in by_host.items():
        if name in provider.hosts.by_name:
            host = provider.hosts.ledger.hosts[provider.hosts.ledger.columns[name]]
            booked = add(*(each.booking.amounts for each in on_host))
            extras.append((on_host[0], subtract({key: host.usable(key) for key in booked}, booked)))
    totals: dict[str, Amounts] = {}
    for each, extra in extras:
        if charged := _as_cost(provider, each.label, extra):
            totals[each.tenant] = add(totals.get(each.tenant, {}), charged)
    return totals


def _demand(provider: Provider, label: str) -> Amounts:
    demand = provider.hosts.inventory.demands.get(label)
    return demand.amounts if demand else {}


def _as_cost(provider: Provider, label: str, extra: Amounts) -> Amounts:
    """Return `extra` as a cost: in instances, if the label's cost names no host resource."""
    extra = {name: amount for name, amount in extra.items() if amount > 0}
    demand = {name: amount for name, amount in _demand(provider, label).items() if amount}
    if extra and demand and demand.keys().isdisjoint(provider.quota.costs.get(label, demand)):
        return {"instances": max(extra.get(name, 0) / each for name, each in demand.items())}
    return extra
