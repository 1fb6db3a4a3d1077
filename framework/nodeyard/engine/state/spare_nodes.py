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
        self._parts: dict[tuple[str | None, str | None], SpareNodes] = {}

    def __len__(self) -> int:
        return len(self.ready) + len(self.launching)

    def within(self, zone: str | None, variant: str | None = None) -> "SpareNodes":
        """Return a read-only view of the spare nodes of one zone and variant. None means any."""
        if zone is None and variant is None:
            return self
        return self._parts.get((zone, variant)) or SpareNodes()

    def best_first(self) -> Iterator[Node]:
        return chain(self.ready.values(), self.launching.values())

    def update(self, node: Node, *, is_spare: bool) -> None:
        """Index a node under its current state, or remove it if it is no longer spare."""
        keys = {(node.zone, None), (None, node.variant), (node.zone, node.variant)} - {(None, None)}
        for place in (self, *(self._parts.setdefault(key, SpareNodes()) for key in keys)):
            place.ready.pop(node.id, None)
            place.launching.pop(node.id, None)
            if is_spare:
                (place.ready if node.state is NodeState.READY else place.launching)[node.id] = node
