"""The names of a stack's members."""

from nodeyard.placement.problem import Strategy
from nodeyard.placement.stack import NodeSpec, StackSpec


def counts_by_host(stack: StackSpec) -> bool:
    """Say whether `count` is for each host, so that the hosts decide how many members there are."""
    return stack.strategy in (Strategy.EACH, Strategy.FILL)


def names_of(entry: str, node: NodeSpec) -> list[str]:
    """Under `pack` and `spread`."""
    return [entry] if node.count is None else [f"{entry}-{index}" for index in range(node.count)]


def members_of(stack: StackSpec) -> list[str]:
    """Under `pack` and `spread`."""
    return [name for entry, node in stack.nodes.items() for name in names_of(entry, node)]


def entry_of(stack: StackSpec, member: str) -> str | None:
    """Return the entry of `nodes` that calls for a member of this name, if one does."""
    node = stack.nodes.get(member)
    if node and node.count is None and not counts_by_host(stack):
        return member
    return numbered_entry(stack, member)


def numbered_entry(stack: StackSpec, member: str) -> str | None:
    entry, _, index = member.rpartition("-")
    node = stack.nodes.get(entry)
    if node is None or not (index.isascii() and index.isdigit() and len(index) < 10):
        return None
    if index != str(int(index)):
        return None
    called_for = node.count != 0 if counts_by_host(stack) else int(index) < (node.count or 0)
    return entry if called_for else None
