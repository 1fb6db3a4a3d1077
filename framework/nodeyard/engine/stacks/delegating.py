"""Stacks on providers that show no hosts: the few rules that such a provider keeps by itself."""

from nodeyard.engine import sweep
from nodeyard.engine.provider import Provider
from nodeyard.engine.stacks import members
from nodeyard.engine.stacks.stack import Stack
from nodeyard.engine.state import State
from nodeyard.model.records import ProviderGroup, StackRecord
from nodeyard.placement.naming import entry_of
from nodeyard.placement.problem import Level, Strategy
from nodeyard.placement.stack import NodeSpec, StackSpec
from nodeyard.text import listed


def why_not(provider: Provider, spec: StackSpec) -> str | None:
    """Name what the provider cannot do for the stack."""
    if spec.strategy in (Strategy.EACH, Strategy.FILL):
        return f"follow the strategy {spec.strategy}"
    if spec.colocations:
        return "keep colocations"
    for name, node in spec.nodes.items():
        if node != NodeSpec(label=node.label, count=node.count):
            return f"give {name} more than a label and a count"
    types = provider.policy.group_types
    can = f"; it keeps {listed(types)} at the level host" if types else ""
    for key, group in spec.groups.items():
        if group.type not in types or group.level is not Level.HOST:
            return f"keep group {key}, {group.type} at the level {group.level}{can}"
        if not spec.groups.keys().isdisjoint(group.members):
            return f"keep group {key}, which has another inside it"
    return None


def keys_of(spec: StackSpec, member: str) -> list[str]:
    names = (member, entry_of(spec, member))
    return [key for key, group in spec.groups.items() if any(n in group.members for n in names)]


def why_not_members(state: State, record: StackRecord, staying: list[str]) -> str | None:
    """A provider takes one group for an instance, and only as it is launched."""
    for member in record.members:
        if len(keys := keys_of(record.spec, member)) > 1:
            return f"keep {member} in more than one group ({listed(keys)})"
    for key, group in record.spec.groups.items():
        if (known := _known(state, record, key)) and known.type != group.type:
            return f"keep group {key} as {group.type}, since elsewhere it is {known.type}"
    stack = state.stacks.get(record.id)
    for member in staying:
        lease = stack.lease_of(member) if stack else None
        for key in keys_of(record.spec, member):
            joined = lease and lease.site and lease.site.group
            if not joined or joined != _known(state, record, key):
                return f"put {member}, which exists already, into group {key}"
    return None


def groups_for(state: State, record: StackRecord) -> dict[str, ProviderGroup]:
    """Return the stack's groups, with ids for the new ones."""
    groups, named = {}, dict[str, ProviderGroup]()
    for key, group in record.spec.groups.items():
        known = _known(state, record, key) or named.get(group.name or "")
        groups[key] = known or ProviderGroup(id=state.issue_id("n"), type=group.type.value)
        if group.name:
            named[group.name] = groups[key]
    return groups


def recount(state: State, provider: Provider) -> None:
    """Have the groups deleted that no stack has any more."""
    stacks = members.stacks_on(state, provider)
    kept = {group.id for stack in stacks for group in stack.record.groups.values()}
    for group_id in sorted(provider.groups - kept):
        sweep.dispose_of(state, provider, group_id)
    provider.groups = kept


def _known(state: State, record: StackRecord, key: str) -> ProviderGroup | None:
    wanted = record.spec.groups[key]

    def is_it(stack: Stack, other: str) -> bool:
        there = stack.record.spec.groups[other]
        if stack.record.tenant != record.tenant:
            return False
        if stack.name == record.id and there.type != wanted.type:
            return False
        same_key = stack.name == record.id and other == key
        return there.name == wanted.name and bool(wanted.name or same_key)

    stacks = members.stacks_on(state, state.providers[record.provider])
    found = (g for s in stacks for other, g in s.record.groups.items() if is_it(s, other))
    return next(found, None)
