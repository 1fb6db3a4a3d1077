"""What has changed since the last commit, and the history that tells of it."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from nodeyard import limits
from nodeyard.engine.calls import Call
from nodeyard.model.codec import key_of
from nodeyard.model.records import Event, Record


@dataclass(slots=True)
class Batch:
    """One commit, and the calls that may be made only after it."""

    changes: dict[str, Record | None] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    listed: set[str] = field(default_factory=set)
    """The providers whose listing ended, well or not."""
    surveyed: set[str] = field(default_factory=set)
    """The clusters whose survey did."""


@dataclass(frozen=True, slots=True)
class Alarm:
    """Something that needs an operator. It lasts while its cause does."""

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
        self.history: deque[Event] = deque()
        self.alarms: dict[tuple[str, str], Alarm] = {}

    def save(self, record: Record) -> None:
        self.batch.changes[key_of(record)] = record

    def drop(self, record: Record) -> None:
        self.batch.changes[key_of(record)] = None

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
        """Raise an alarm, or clear it if `message` is None. Only the change is an event."""
        old = self.alarms.get((code, subject))
        if message is not None:
            since = old.since if old else self.wall
            self.alarms[code, subject] = Alarm(code, subject, message, since)
            if not old:
                self.note("alarm.raised", message, details={"code": code}, **about)
        elif old:
            del self.alarms[code, subject]
            self.note("alarm.cleared", f"over: {old.message}", details={"code": code}, **about)

    def take(self) -> Batch:
        batch, self.batch = self.batch, Batch()
        return batch
