"""The queue of one provider's nodes that are waiting for their launch call."""

import bisect
import math
from collections.abc import Iterable

from nodeyard.model.ids import serial_of
from nodeyard.model.records import Lease, Node, Progress

_Entry = tuple[bool, float, int, int, str]


class LaunchQueue:
    """Keeps a line for each label, so that a label in back-off does not block the others."""

    def __init__(self) -> None:
        self._lines: dict[str, list[_Entry]] = {}
        self._entries: dict[str, _Entry] = {}

    def __contains__(self, node: Node) -> bool:
        return node.id in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def labels(self) -> list[str]:
        return list(self._lines)

    def put(self, node: Node, lease: Lease | None) -> None:
        """Queue a node: those with side resources first, then by lease rank, then warm nodes."""
        self.remove(node)
        priority, arrival = (
            (lease.request.priority, serial_of(lease.id)) if lease else (math.inf, 0)
        )
        entry = (node.progress is Progress.BOOKED, priority, arrival, serial_of(node.id), node.id)
        self._entries[node.id] = entry
        bisect.insort(self._lines.setdefault(node.label, []), entry)

    def remove(self, node: Node) -> None:
        if entry := self._entries.pop(node.id, None):
            line = self._lines[node.label]
            del line[bisect.bisect_left(line, entry)]
            if not line:
                del self._lines[node.label]

    def first(self, labels: Iterable[str]) -> str | None:
        """Return the id of the next node to launch among those with these labels."""
        fronts = [self._lines[label][0] for label in labels if label in self._lines]
        return min(fronts)[-1] if fronts else None

    def in_order(self, labels: Iterable[str]) -> list[str]:
        entries = sorted(entry for label in labels for entry in self._lines.get(label, ()))
        return [entry[-1] for entry in entries]
