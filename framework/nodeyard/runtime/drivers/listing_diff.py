"""Groups a listing by node and finds what changed. It runs on a worker thread."""

from collections.abc import Iterable
from itertools import chain

from nodeyard.engine.state.calls import Observation, Observe, ObservedResources
from nodeyard.sdk import Instance, Owner, Resource
from nodeyard.sdk.ownership import node_of
from nodeyard.util.threads import yielding


def sort_by_owner(
    seen: Observation, call: Observe, instances: Iterable[Instance], resources: Iterable[Resource]
) -> None:
    """Fill in `ours`, `others` and `changed`. What has not changed stays the same object."""
    # Most nodes have exactly one instance. Keeping lists for all of a large listing's nodes would
    # make the garbage collector pause the whole server far more often.
    first: dict[str, Instance | Resource] = {}
    further: dict[str, list[Instance | Resource]] = {}
    for item in yielding(chain[Instance | Resource](instances, resources)):
        if (node := node_of(item.tags, call.installation, call.provider)) is not None:
            if first.setdefault(node, item) is not item:
                further.setdefault(node, []).append(item)
        # Skip other configured providers that share the account. Each handles its own nodes.
        elif (owner := Owner.of(item.tags)) and (
            owner.installation != call.installation or owner.provider not in call.providers
        ):
            _add(seen.others.setdefault(owner, ObservedResources()), item)
    for node, item in yielding(first.items()):
        observed = ObservedResources()
        for each in (item, *further.get(node, ())):
            _add(observed, each)
        if observed == (before := call.previous.get(node)):
            seen.ours[node] = before
        else:
            seen.ours[node] = observed
            seen.changed.append(node)
    seen.changed += (node for node in call.previous if node not in seen.ours)


def _add(observed: ObservedResources, item: Instance | Resource) -> None:
    if isinstance(item, Instance):
        observed.instances.append(item)
    else:
        observed.resources.append(item)
