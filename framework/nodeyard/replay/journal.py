"""A journal for a replay, which has no store and keeps no history of events."""

from typing import Any

from nodeyard.engine.state.journal import Journal
from nodeyard.model.codec import key_of
from nodeyard.model.records import Event, Lease, Record
from nodeyard.model.usage_records import UsageBlock

_NOTICED = frozenset(("lease.active", "lease.released", "lease.failed", "lease.expired"))


class ReplayJournal(Journal):
    """It keeps the blocks of usage, and passes on the events that a lease's holder would notice."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks: dict[str, UsageBlock] = {}

    def save(self, record: Record) -> None:
        if isinstance(record, UsageBlock):
            self.blocks[key_of(record)] = record

    def save_expiry(self, lease: Lease) -> None:
        pass

    def drop(self, record: Record) -> None:
        pass

    def note(self, kind: str, message: str, **about: Any) -> None:
        if kind in _NOTICED:
            self.batch.events.append(
                Event(id=0, time=self.wall, kind=kind, message=message, **about)
            )
