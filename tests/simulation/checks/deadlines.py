"""Promise 7: every passing state ends in time or raises an alarm, and every change has a reason."""

import math

from nodeyard.model.image_records import Upload
from nodeyard.model.records import Lease, Node
from tests.simulation.checks.base import Check
from tests.simulation.world import DELETE_TIMEOUT, LAUNCH_TIMEOUT, QUEUE_TIMEOUT

# What is looked at in rounds can be late by one round, and by a call that hangs.
_ROUND = 60 + 35 + 35
_DEFAULT_TIMEOUT = 600
_UPLOAD_SECONDS = 300 + 2 * 30 + 5


class Deadlines(Check):
    name = "promise 7"

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self.states = {}
        self.passing = {}
        """By id: the record, its state, when that must end, and its provider's pauses till then."""
        self.next_due = math.inf
        self.unconfirmed = set()

    def began(self):
        self.passing.clear()

    def stalled(self):
        for record, *_ in list(self.passing.values()):
            self._start(record, _state_of(record))

    def ordered(self, what, *about):
        if what == "confirm":
            self.stalled()
        state = self.server.state
        record = about[0] if what == "renew" else what == "hold" and state.nodes.get(about[0])
        if record and _state_of(record) != "pending":
            self._start(record, _state_of(record))

    def answered(self, batch, records, first):
        for record in records:
            if isinstance(record, Lease | Node | Upload):
                self._see(record, batch, first)
        for key, record in batch.changes.items():
            if record is None:
                self.passing.pop(key.partition("/")[2], None)
        for event in batch.events:
            if event.kind == "node.kept" and event.node in self.passing:  # a recorded action
                self._start(*self.passing[event.node][:2])
        if self.server.now > self.next_due:
            self._look_at_the_overdue()

    def _see(self, record, batch, first):
        state = _state_of(record)
        if not record.reason:
            self.fail(f"{record.id} is {state} for no reason")
        was_unconfirmed = record.id in self.unconfirmed
        self.unconfirmed.discard(record.id)
        if _is_unconfirmed(record):
            self.unconfirmed.add(record.id)
        elif was_unconfirmed:  # its time starts with the renewal that confirms it
            self._start(record, state)
        if self.states.get(record.id) == state and not first:
            return
        if not first and not isinstance(record, Upload):
            told = (
                event.message for event in batch.events if record.id in (event.node, event.lease)
            )
            if not any(told):
                self.fail(f"{record.id} is now {state}, and no event tells of it")
        self.states[record.id] = state
        self._start(record, state)

    def _start(self, record, state):
        self.passing.pop(record.id, None)
        if seconds := _time_allowed(record, state):
            provider = self.server.state.providers.get(getattr(record, "provider", None))
            if provider and not provider.configured and state in ("launching", "deleting"):
                seconds = 2 * _DEFAULT_TIMEOUT  # its own went with its section of the config
            due = self.server.now + seconds + 0.01
            self.passing[record.id] = (record, state, due, self._pauses())
            self.next_due = min(self.next_due, due)

    def _pauses(self):
        """Deadlines stand still while a provider asks for a pause in calls."""
        providers = self.server.state.providers.values()
        return sum(provider.rate_limited_total for provider in providers)

    def _look_at_the_overdue(self):
        self.next_due = math.inf
        for record, state, planned, pauses in list(self.passing.values()):
            is_paused = state in ("launching", "moving") or getattr(record, "lasting", False)
            due = planned + max(self._pauses() - pauses, 0) * is_paused
            if self.server.now <= due:
                self.next_due = min(self.next_due, due)
            elif self._is_alarmed(record, state) or self._is_kept_by_job(record):
                self._start(record, state)
            else:
                self.fail(f"{record.id} is still {state} past its deadline, with no alarm")

    def _is_kept_by_job(self, record):
        until = self.witness.kept_until.get(record.id)
        return until is not None and self.server.now <= until + record.ttl

    def _is_alarmed(self, record, state):
        alarms = self.server.state.journal.alarms
        if _is_unconfirmed(record):
            return ("restored", "") in alarms
        if isinstance(record, Lease):
            kind, _, name = record.tenant.partition(":")
            if record.site:
                kind, name = "stack", record.site.stack
            frozen = any(each.record.suspended for each in self.server.state.providers.values())
            frozen |= ("restored", "") in alarms
            return (kind, name) in alarms or (record.lasting and frozen) or self._is_out("east")
        if state == "deleting":
            return ("stuck-delete", record.id) in alarms
        return ("stuck-move", record.id) in alarms or self._is_out(record.provider)

    def _is_out(self, name):
        alarms = self.server.state.journal.alarms
        return any((code, name) in alarms for code in ("provider-failing", "provider-missing"))


def _is_unconfirmed(record):
    return getattr(getattr(record, "hold", record), "unconfirmed", False)


def _state_of(record):
    if isinstance(record, Lease):
        return "closed" if record.closed_at is not None else record.state.value
    moving = isinstance(record, Node) and record.move and record.state == "in-use"
    return "moving" if moving else record.state.value


def _time_allowed(record, state):
    match record, state:
        case Lease(lasting=True), "pending":
            return None if record.checks else QUEUE_TIMEOUT + 2 * _ROUND
        case Lease(lasting=False), "pending":
            return record.queue_timeout
        case Lease(lasting=False), "active" | "failed":
            return record.ttl
        case Node(), "launching":
            return 2 * LAUNCH_TIMEOUT  # for its turn, and then for the launch
        case Node(), "held":
            return record.hold.duration
        case Node(), "moving":
            return LAUNCH_TIMEOUT + 2 * _ROUND
        case Node(), "deleting":
            return DELETE_TIMEOUT
        case Upload(), "uploading":
            return _UPLOAD_SECONDS
    return None
