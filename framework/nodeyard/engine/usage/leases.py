"""What the usage history keeps of a lease."""

from nodeyard.engine.state import State
from nodeyard.engine.usage import history
from nodeyard.model.records import Lease
from nodeyard.model.usage_records import LeasePart, LeaseUse, Payer
from nodeyard.util import limits


def closed(state: State, lease: Lease, was_pending: bool) -> None:
    if was_pending or lease.served:  # release 0.1.0 did not record how it served a lease
        history.add(state, use_of(lease, state.journal.wall))
        lease.served = None
        state.journal.save(lease)


def use_of(lease: Lease, now: float) -> LeaseUse:
    """Describe a lease as if it ended at the wall-clock time `now`."""
    age, served, request = max(now - lease.created_at, 0.0), lease.served, lease.request
    wanted = (LeasePart(label=label, count=count) for label, count in sorted(request.nodes.items()))
    return LeaseUse(
        id=lease.id,
        time=round(lease.created_at, 3),
        wait=served.wait if served else round(age, 3),
        duration=round(max(age - served.wait, 0.0), 3) if served else None,
        is_warm=bool(served and served.is_warm),
        parts=served.parts if served else tuple(wanted),
        priority=request.priority,
        queue_timeout=request.queue_timeout,
        payer=payer_of(lease),
    )


def payer_of(lease: Lease) -> Payer:
    """If there is too much metadata, keep the shortest items, which are those to group by."""
    metadata, kept, left = lease.request.metadata, {}, limits.USAGE_METADATA_LENGTH
    for key in sorted(metadata, key=lambda key: len(key) + len(metadata[key])):
        if (left := left - len(key) - len(metadata[key])) >= 0:
            kept[key] = metadata[key]
    return Payer(
        tenant=lease.tenant, token=lease.created_by, metadata=kept or None, lacks_metadata=left < 0
    )
