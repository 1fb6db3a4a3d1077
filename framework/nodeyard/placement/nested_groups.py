"""Walks nested groups. Nothing here recurses, because nesting can be deeper than the stack."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter


class Cycle(Exception):
    def __init__(self, names: list[str]) -> None:
        shown = names if len(names) <= 8 else [*names[:4], "...", *names[-2:]]
        super().__init__(f"these groups form a cycle: {' -> '.join([*shown, names[0]])}")
        self.names = names


def innermost_first(nested: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the groups, each after the groups inside it, or raise Cycle."""
    # Edges point inwards, so that a cycle is reported from the outer group to the inner one.
    sorter = TopologicalSorter[str](dict.fromkeys(nested, ()))
    for outer, names in nested.items():
        for name in names:
            sorter.add(name, outer)
    try:
        return list(sorter.static_order())[::-1]
    except CycleError as error:
        raise Cycle(error.args[1][:-1]) from None


def parents(nested: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Return the groups that directly contain each name."""
    found: dict[str, list[str]] = {}
    for outer, names in nested.items():
        for name in names:
            found.setdefault(name, []).append(outer)
    return found


def reached(starts: Iterable[str], links: Mapping[str, Sequence[str]]) -> dict[str, None]:
    """Return `starts` and everything reachable from them through `links`, as an ordered set."""
    found = dict.fromkeys(starts)
    waiting = list(found)
    while waiting:
        for name in links.get(waiting.pop(), ()):
            if name not in found:
                found[name] = None
                waiting.append(name)
    return found
