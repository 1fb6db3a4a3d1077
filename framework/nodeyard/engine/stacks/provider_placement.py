"""Stacks on providers without a host inventory, which enforce a few group rules themselves."""

from nodeyard.engine.reconcile import orphans
from nodeyard.engine.stacks import members
from nodeyard.engine.state import State
from nodeyard.engine.state.provider import Provider
from nodeyard.model.records import ProviderGroup, StackRecord
from nodeyard.placement.problem import Level, Strategy
from nodeyard.placement.stack import NodeSpec, StackSpec, entry_of
from nodeyard.util.text import listed


def why_not(provider: Provider, spec: StackSpec) -> str | None:
    """Return what the provider cannot do for the stack, as words that follow "it cannot"."""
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


def group_keys(spec: StackSpec, member: str) -> list[str]:
    names = (member, entry_of(spec, member))
    return [key for key, group in spec.groups.items() if any(n in group.members for n in names)]


def why_not_members(state: State, record: StackRecord, staying: list[str]) -> str | None:
    """Like `why_not`, for members: an instance can join only one group, and only at launch."""
    for member in record.members:
        if len(keys := group_keys(record.spec, member)) > 1:
            return f"keep {member} in more than one group ({listed(keys)})"
    for key, group in record.spec.groups.items():
        if (existing := _existing_group(state, record, key)) and existing.type != group.type:
            return f"keep group {key} as {group.type}, since elsewhere it is {existing.type}"
    stack = state.stacks.get(record.id)
    for member in staying:
        lease = stack.lease_of(member) if stack else None
        for key in group_keys(record.spec, member):
            joined = lease and lease.site and lease.site.group
            if not joined or joined != _existing_group(state, record, key):
                return f"put {member}, which exists already, into group {key}"
    return None


def groups_for(state: State, record: StackRecord) -> dict[str, ProviderGroup]:
    """Return the stack's groups, with ids for the new ones."""
    groups, named = {}, dict[str, ProviderGroup]()
    for key, group in record.spec.groups.items():
        existing = _existing_group(state, record, key) or named.get(group.name or "")
        groups[key] = existing or ProviderGroup(id=state.issue_id("n"), type=group.type.value)
        if group.name:
            named[group.name] = groups[key]
    return groups


def delete_unused_groups(state: State, provider: Provider) -> None:
    """Delete the provider's groups that no stack uses any more."""
    stacks = members.stacks_on(state, provider)
    in_use = {group.id for stack in stacks for group in stack.record.groups.values()}
    for group_id in sorted(provider.groups - in_use):
        orphans.delete_as_leak(state, provider, group_id)
    provider.groups = in_use


def _existing_group(state: State, record: StackRecord, key: str) -> ProviderGroup | None:
    """Find the provider's existing group for `key`. A tenant's stacks share groups by name."""
    wanted = record.spec.groups[key]
    for stack in members.stacks_on(state, state.providers[record.provider]):
        is_same_stack = stack.name == record.id
        for other_key, group in stack.record.groups.items():
            spec = stack.record.spec.groups[other_key]
            if stack.record.tenant != record.tenant or (is_same_stack and spec.type != wanted.type):
                continue
            if spec.name == wanted.name and (wanted.name or (is_same_stack and other_key == key)):
                return group
    return None
