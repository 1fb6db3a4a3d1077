"""Sorting a listing by node and finding what has changed, on the worker that made it."""

from collections.abc import Iterable
from itertools import chain

from nodeyard.engine.calls import Observation, Observe, Remains
from nodeyard.sdk import Instance, Owner, Resource
from nodeyard.sdk.ownership import node_of


def sort_by_owner(
    seen: Observation, call: Observe, instances: Iterable[Instance], resources: Iterable[Resource]
) -> None:
    """Fill in `ours`, `others` and `changed`. What has not changed stays the same object."""
    # Most nodes have one instance and no more, and those need no list until they are compared.
    first: dict[str, Instance | Resource] = {}
    further: dict[str, list[Instance | Resource]] = {}
    for thing in chain[Instance | Resource](instances, resources):
        if (node := node_of(thing.tags, call.installation, call.provider)) is not None:
            if first.setdefault(node, thing) is not thing:
                further.setdefault(node, []).append(thing)
        # Another of our providers may share the account, and looks after its own.
        elif (owner := Owner.of(thing.tags)) and owner.installation != call.installation:
            _add(seen.others.setdefault(owner, Remains()), thing)
    for node, thing in first.items():
        remains = Remains()
        for each in (thing, *further.get(node, ())):
            _add(remains, each)
        if remains == (before := call.previous.get(node)):
            seen.ours[node] = before
        else:
            seen.ours[node] = remains
            seen.changed.append(node)
    seen.changed += (node for node in call.previous if node not in first)


def _add(remains: Remains, thing: Instance | Resource) -> None:
    if isinstance(thing, Instance):
        remains.instances.append(thing)
    else:
        remains.resources.append(thing)
