"""The queues of one provider's nodes that wait for a call. In each, the tenants take turns."""

import bisect
import itertools
import math
from collections import OrderedDict
from collections.abc import Collection, Iterable

from nodeyard.model.ids import serial_of
from nodeyard.model.records import Lease, Node, Progress
from nodeyard.sdk import Owner

_Entry = tuple[bool, float, int, int, str]


class LaunchQueue:
    """Keeps lines for each label, so that a label in back-off does not block the others."""

    def __init__(self) -> None:
        self._lines: dict[str, dict[str | None, list[_Entry]]] = {}
        """By label, and then by tenant."""
        self._entries: dict[str, tuple[str | None, _Entry]] = {}
        self._turns: dict[str | None, int] = {}
        """By tenant, the number of its latest launch."""
        self._numbers = itertools.count(1)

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
        self._entries[node.id] = node.tenant, entry
        bisect.insort(self._lines.setdefault(node.label, {}).setdefault(node.tenant, []), entry)

    def remove(self, node: Node) -> None:
        if node.id in self._entries:
            tenant, entry = self._entries.pop(node.id)
            lines = self._lines[node.label]
            del lines[tenant][bisect.bisect_left(lines[tenant], entry)]
            if not lines[tenant]:
                del lines[tenant]
            if not lines:
                del self._lines[node.label]

    def start(self, node: Node) -> None:
        """Remove a node whose call is starting, which uses up its tenant's turn."""
        self.remove(node)
        if node.progress is Progress.BOOKED:
            self._turns[node.tenant] = next(self._numbers)

    def first(self, labels: Iterable[str]) -> str | None:
        """Return the id of the next node to launch among those with these labels."""
        fronts = [
            (line[0][:2], self._turns.get(tenant, 0), line[0][2:])
            for label in labels
            for tenant, line in self._lines.get(label, {}).items()
        ]
        return min(fronts)[-1][-1] if fronts else None

    def in_order(self, labels: Collection[str]) -> list[str]:
        """Return the ids of all nodes with these labels, in the order that `first` would give."""
        ranked = []
        for tenant in dict.fromkeys(each for lines in self._lines.values() for each in lines):
            lines = (self._lines.get(label, {}).get(tenant, ()) for label in labels)
            own, turn = sorted(itertools.chain(*lines)), self._turns.get(tenant, 0)
            for kind, entries in itertools.groupby(own, key=lambda entry: entry[:2]):
                ranked += [(kind, index, turn, entry[2:]) for index, entry in enumerate(entries)]
        return [each[-1][-1] for each in sorted(ranked)]


class CallQueue:
    """Nodes that wait for a check or a delete. Each tenant's are taken in order of arrival.

    Warm nodes and leaks have no tenant and no turn. Each waits for the nodes that came before it.
    """

    def __init__(self) -> None:
        self._lines: OrderedDict[str | None, OrderedDict[Owner, int]] = OrderedDict()
        self._arrivals = itertools.count()
        self._tenants: dict[Owner, str | None] = {}

    def __contains__(self, owner: Owner) -> bool:
        return owner in self._tenants

    def __len__(self) -> int:
        return len(self._tenants)

    def put(self, owner: Owner, tenant: str | None) -> None:
        if self._tenants.get(owner, tenant) != tenant:
            self.remove(owner)
        self._tenants[owner] = tenant
        self._lines.setdefault(tenant, OrderedDict()).setdefault(owner, next(self._arrivals))

    def remove(self, owner: Owner) -> None:
        if owner in self._tenants:
            tenant = self._tenants.pop(owner)
            del self._lines[tenant][owner]
            if not self._lines[tenant]:
                del self._lines[tenant]

    def take(self) -> Owner:
        in_turn = next((each for each in self._lines if each is not None), None)
        fronts = (each for each in (in_turn, None) if each in self._lines)
        tenant = min(fronts, key=lambda each: next(iter(self._lines[each].values())))
        self._lines.move_to_end(tenant)
        self.remove(owner := next(iter(self._lines[tenant])))
        return owner
