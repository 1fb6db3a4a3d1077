"""Collects the changes, calls and events of the next commit, and keeps the history and alarms."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from nodeyard.engine.state.calls import AnyCall
from nodeyard.model.codec import key_of
from nodeyard.model.records import Event, Record
from nodeyard.util import limits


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
        """The wall clock, for records. No decision may read it."""
        self.actor: str | None = None
        """The token whose command is being carried out."""
        self.batch = Batch()
        self.writes = 0
        self.history: deque[Event] = deque()
        self.alarms: dict[tuple[str, str], Alarm] = {}

    def save(self, record: Record) -> None:
        self.batch.changes[key_of(record)] = record
        self.writes += 1

    def drop(self, record: Record) -> None:
        self.drop_key(key_of(record))

    def drop_key(self, key: str) -> None:
        self.batch.changes[key] = None
        self.writes += 1

    def request(self, call: AnyCall) -> None:
        """Have the call made once this batch is committed."""
        self.batch.calls.append(call)

    def note(self, kind: str, message: str, **about: Any) -> None:
        """Record an event. `about` takes the other fields of `Event`."""
        number = self.history[-1].id + 1 if self.history else 1
        event = Event(
            id=number, time=self.wall, kind=kind, message=message, actor=self.actor, **about
        )
        self.history.append(event)
        self.batch.events.append(event)
        self.save(event)
        while len(self.history) > limits.EVENTS_KEPT:
            self.drop(self.history.popleft())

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
