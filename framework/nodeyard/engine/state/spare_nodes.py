"""The unleased nodes of one label on one provider."""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import chain

from nodeyard.model.records import Node, NodeState


class SpareNodes:
    """Each collection is oldest first."""

    def __init__(self) -> None:
        self.ready: OrderedDict[str, Node] = OrderedDict()
        self.launching: OrderedDict[str, Node] = OrderedDict()
        self._zones: dict[str, SpareNodes] = {}

    def __len__(self) -> int:
        return len(self.ready) + len(self.launching)

    def within(self, zone: str | None) -> "SpareNodes":
        """Return a read-only view of the spare nodes in one zone, or in all zones for None."""
        return self if zone is None else self._zones.get(zone) or SpareNodes()

    def best_first(self) -> Iterator[Node]:
        return chain(self.ready.values(), self.launching.values())

    def update(self, node: Node, *, is_spare: bool) -> None:
        """Index a node under its current state, or remove it if it is no longer spare."""
        places = [self, self._zones.setdefault(node.zone, SpareNodes())] if node.zone else [self]
        for place in places:
            place.ready.pop(node.id, None)
            place.launching.pop(node.id, None)
            if is_spare:
                (place.ready if node.state is NodeState.READY else place.launching)[node.id] = node
