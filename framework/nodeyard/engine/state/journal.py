"""Collects the changes, calls and events of the next commit, and keeps the history and alarms."""

from dataclasses import dataclass, field
from typing import Any

from nodeyard.engine.state.calls import AnyCall
from nodeyard.engine.state.history import History
from nodeyard.model.codec import key_for, key_of
from nodeyard.model.records import Event, Lease, Record, Renewal


@dataclass(slots=True)
class Batch:
    """One commit, and the calls that may be made only after it."""

    changes: dict[str, Record | None] = field(default_factory=dict)
    calls: list[AnyCall] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    listed: set[str] = field(default_factory=set)
    """The providers whose listing ended in this batch, whether or not it succeeded."""
    surveyed: set[str] = field(default_factory=set)
    """The clusters whose survey ended in this batch."""

    reviewed: set[str] = field(default_factory=set)
    """The stacks whose state may have changed in this batch."""


@dataclass(frozen=True, slots=True)
class Alarm:
    """A problem that needs an operator. The alarm stays raised for as long as its cause lasts."""

    code: str
    subject: str
    message: str
    since: float


class Journal:
    def __init__(self) -> None:
        self.wall = 0.0
        """The wall clock, for records and for the time of day. No deadline may use it."""
        self.actor: str | None = None
        """The token whose command is being carried out."""
        self.batch = Batch()
        self.writes = 0
        self.history = History()
        self.renewals: set[str] = set()
        """The ids of the leases that have a `Renewal` in the store."""
        self.alarms: dict[tuple[str, str], Alarm] = {}

    def save(self, record: Record) -> None:
        self.batch.changes[key_of(record)] = record
        self.writes += 1
        self._drop_renewal(record)

    def save_expiry(self, lease: Lease) -> None:
        """Store a lease of which only the ttl and the time of expiry have changed."""
        if key_of(lease) in self.batch.changes:
            self.save(lease)
        else:
            self.save(Renewal(id=lease.id, ttl=lease.ttl, expires_at=lease.expires_at))
            self.renewals.add(lease.id)

    def drop(self, record: Record) -> None:
        self.drop_key(key_of(record))
        self._drop_renewal(record)

    def _drop_renewal(self, record: Record) -> None:
        if isinstance(record, Lease) and record.id in self.renewals:
            self.renewals.remove(record.id)
            self.drop_key(key_for(Renewal, record.id))

    def drop_key(self, key: str) -> None:
        self.batch.changes[key] = None
        self.writes += 1

    def request(self, call: AnyCall) -> None:
        """Have the call made once this batch is committed."""
        self.batch.calls.append(call)

    def note(self, kind: str, message: str, **about: Any) -> None:
        """Record an event. `about` takes the other fields of `Event`."""
        number = self.history.last_id + 1
        event = Event(
            id=number, time=self.wall, kind=kind, message=message, actor=self.actor, **about
        )
        self.history.add(event)
        self.batch.events.append(event)
        self.save(event)
        for old in self.history.make_room(event.tenant):
            self.drop(old)

    def alarm(self, code: str, subject: str, message: str | None, **about: Any) -> None:
        """Raise an alarm, or clear it if `message` is None. Only a change is logged as an event."""
        old = self.alarms.get((code, subject))
        if message is not None:
            since = old.since if old else self.wall
            self.alarms[code, subject] = Alarm(code, subject, message, since)
            if not old:
                self.note("alarm.raised", message, details={"code": code}, **about)
        elif old:
            del self.alarms[code, subject]
            self.note("alarm.cleared", f"resolved: {old.message}", details={"code": code}, **about)

    def provider_alarm(self, code: str, provider: str, message: str | None) -> None:
        self.alarm(code, provider, message, provider=provider)

    def rearm(self, code: str, subject: str) -> None:
        """Drop an alarm without an event, so that raising it again is a new event."""
        self.alarms.pop((code, subject), None)

    def take(self) -> Batch:
        batch, self.batch = self.batch, Batch()
        return batch
