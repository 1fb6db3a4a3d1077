"""The nodes of one label and provider that no lease has."""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import chain

from nodeyard.model.records import Node, NodeState


class Spares:
    """Each collection is oldest first."""

    def __init__(self) -> None:
        self.ready: OrderedDict[str, Node] = OrderedDict()
        self.launching: OrderedDict[str, Node] = OrderedDict()
        self._zones: dict[str, Spares] = {}

    def __len__(self) -> int:
        return len(self.ready) + len(self.launching)

    def within(self, zone: str | None) -> "Spares":
        """Return those of one zone, to read. None stands for any."""
        return self if zone is None else self._zones.get(zone) or Spares()

    def best_first(self) -> Iterator[Node]:
        return chain(self.ready.values(), self.launching.values())

    def file(self, node: Node, *, is_spare: bool) -> None:
        """Put a node where its state says, or take it out."""
        places = [self, self._zones.setdefault(node.zone, Spares())] if node.zone else [self]
        for place in places:
            place.ready.pop(node.id, None)
            place.launching.pop(node.id, None)
            if is_spare:
                (place.ready if node.state is NodeState.READY else place.launching)[node.id] = node
