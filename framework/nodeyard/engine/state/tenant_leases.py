"""One tenant's leases, and how much of the server's memory their requests take."""

import sys
from collections import Counter, OrderedDict

from nodeyard.model.records import Lease, LeaseState, Request


def size_of(request: Request) -> int:
    """Return the memory, in bytes, that a request's metadata and SSH keys take."""
    texts = (*request.metadata, *request.metadata.values(), *request.ssh_keys)
    return sum(map(sys.getsizeof, texts))


class TenantLeases:
    def __init__(self) -> None:
        self.by_id: dict[str, Lease] = {}
        """Oldest first."""
        self.counts: Counter[LeaseState] = Counter()
        self.ended: OrderedDict[str, int] = OrderedDict()
        """The size of each lease that has given up its nodes, in the order in which they did."""
        self.open_bytes = self.ended_bytes = 0

    def add(self, lease: Lease) -> None:
        self.by_id[lease.id] = lease
        self.counts[lease.state] += 1
        self.open_bytes += size_of(lease.request)
        if lease.closed_at is not None:
            self.end(lease)

    def end(self, lease: Lease) -> None:
        self.ended[lease.id] = size = size_of(lease.request)
        self.open_bytes -= size
        self.ended_bytes += size

    def drop(self, lease: Lease) -> None:
        del self.by_id[lease.id]
        self.counts[lease.state] -= 1
        self.ended_bytes -= self.ended.pop(lease.id)
