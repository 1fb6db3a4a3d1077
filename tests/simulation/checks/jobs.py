"""Promise 8: a job starts at most once, its result is true, and it ends when it should."""

import math

from nodeyard.model import codec
from nodeyard.model.job_records import Job
from tests.simulation.checks.base import Check

_PREPARE_SECONDS, _STOP_SECONDS = 600, 60
_ROUNDING = 1e-3


class _JobCheck(Check):
    """Keeps the jobs as the store has them, and calls `changed(before, job)` after a commit."""

    name = "promise 8"

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self.jobs = {}

    def committed(self, changes):
        written = _jobs_in(changes)
        before = {job_id: self.jobs.get(job_id) for job_id in written}
        self.jobs |= written
        for job in written.values():
            self.changed(before[job.id], job)

    def restored(self, memo):
        self.jobs = _jobs_in(self.server.store.items)

    def awaited(self):
        return [job for job in self.jobs.values() if job.has_client or not job.state.has_ended]

    def token_of(self, job):
        return self.witness.stored("tokens", job.created_by) if job.token else {"disabled": False}

    def may_be_stale(self, job):
        node = self.witness.stored("nodes", job.node) or {}
        records = self.witness.stored("leases", job.lease), node.get("hold"), self.token_of(job)
        return any(each.get("unconfirmed") or each.get("disabled") for each in records if each)


class JobResults(_JobCheck):
    """A job starts at most once, and its result is what its command did."""

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self.started = set()

    def command_started(self, name, process):
        if name in self.started:
            self.fail(f"{name[1]} starts a second time on {name[0]}")
        if name not in self._sent():
            self.fail(f"{name[1]} starts before the store says that it may")
        self.started.add(name)
        self.witness.processes[name] = process

    def restored(self, memo):
        super().restored(memo)
        self.started &= self._sent()

    def changed(self, before, job):
        if before and before.state.has_ended:
            if (before.state, before.status) != (job.state, job.status):
                self.fail(f"{job.id} was {before.state} with {before.status}, and is now {job}")
        elif job.state.has_ended and not self._is_true(job):
            self.fail(f"{job.id} is {job.state} with status {job.status}, which is not true")
        if bool(job.log_size) != bool(self.witness.stored("job-logs", job.id)):
            self.fail(f"{job.id} and the store disagree on whether it has a log")

    def _is_true(self, job):
        process = self.witness.processes.get((job.node, job.key))
        said = process.status if process and not process.was_stopped else None
        return {
            "succeeded": job.status == said == 0,
            "failed": job.status == said != 0,
            "cancelled": job.status,
            "timed-out": job.status == 124,
            "lost": job.status == 125,
        }[job.state]

    def _sent(self):
        return {
            (job.node, job.key)
            for job in self.jobs.values()
            if job.spool or job.not_durable or job.started_at
        }


class JobEndings(_JobCheck):
    """A job ends only for a cause, and then in time."""

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self.created_at, self.started_at, self.stopped_at = {}, {}, {}
        self.heard_at, self.stale_at = {}, {}
        """By job, when its client last got a whole ttl, and when its record was last in doubt."""
        self.died_at = self.back_at = -math.inf
        self.cancelled, self.lost, self._stale = set(), set(), []

    def died(self):
        self.died_at = self.server.now

    def began(self):
        self.back_at = self.server.now
        self._note_staleness()

    def stalled(self):
        self.back_at = self.server.now

    def ordering(self, what, *about):
        if what == "cancel-job":
            self.cancelled.add(about[0])

    def losing(self, job_id):
        self.lost.add(job_id)

    def connected(self, job):
        if job.id not in self.jobs:
            self.fail(f"{job.id} was acknowledged, and is not in the store")
        if not job.detached:
            self.heard_at[job.id] = self.server.now

    def committed(self, changes):
        super().committed(changes)
        for job in self.awaited():
            if f"tokens/{job.created_by}" in changes:  # it has been enabled
                self.heard_at[job.id] = self.server.now
        self._note_staleness()

    def changed(self, before, job):
        now = self.server.now
        if not before:
            self.created_at[job.id] = self.heard_at[job.id] = now
            return
        if job.started_at != before.started_at:
            self.started_at[job.id] = now
        if job.stop != before.stop:
            self.stopped_at[job.id] = now
        if job.state.has_ended and not before.state.has_ended and not self._has_cause(before, job):
            self.fail(f"{job.id} is {job.state} without a cause: {job.reason}")
        is_undelivered = before.has_client and not (job.has_client or job.delivered)
        if is_undelivered and job.spool and not self._may_drop_client(job):
            self.fail(f"{job.id} gives up on a client that is still there")

    def stepped(self):
        if self.server.state.timers.next_due() <= self.server.now:
            return  # a crash has let time pass, and the engine has yet to catch up
        for job in self.awaited():
            if cause := self._why_overdue(job):
                self.fail(f"{job.id} is still {job.state}, although {cause}")

    def _has_cause(self, before, job):
        process = self.witness.processes.get((job.node, job.key))
        match job.state:
            case "cancelled":
                was_stopped = self.witness.has_restored and process and process.was_stopped
                return job.id in self.cancelled or was_stopped or self._is_deserted(before)
            case "timed-out":
                has_run_for = self.server.now - self.started_at[job.id] + _ROUNDING
                return job.timeout and (has_run_for >= job.timeout or self.witness.clock_jumped)
            case "lost":
                if job.not_durable and self.died_at >= self.created_at[job.id]:
                    return True
                waited = self._since(self.created_at[job.id]) + _ROUNDING
                is_unsent = not (before.spool or before.not_durable) and waited >= _PREPARE_SECONDS
                is_known = job.id in self.lost or self._was_taken_back(job)
                return is_known or self._what_has_ended(job) or is_unsent
        return True

    def _was_taken_back(self, job):
        """A held node keeps its record after that, and may have no lease to tell of the loss."""
        node = self.witness.stored("nodes", job.node) or {}
        is_gone = job.node in self.witness.doubted
        return node.get("state") == "held" and "notice" in node and is_gone

    def _may_drop_client(self, job):
        is_told = job.id in self.cancelled or job.id in self.lost or self._was_taken_back(job)
        return is_told or self._what_has_ended(job) or self._is_deserted(job)

    def _is_deserted(self, job):
        needs_client = not job.detached or job.state == "starting"
        is_shut_out = (self.token_of(job) or {}).get("disabled")
        waited = self._since(self.heard_at[job.id]) + _ROUNDING
        return needs_client and not is_shut_out and waited >= job.ttl

    def _what_has_ended(self, job):
        lease = self.witness.stored("leases", job.lease) or {}
        node = self.witness.stored("nodes", job.node)
        was_lost = job.node in lease.get("lost_nodes", ()) and not job.node_was_lost
        if "closed_at" in lease:
            return "lease"
        if not node or node["state"] == "deleting" or was_lost:
            return "node"
        return None if self.token_of(job) else "token"

    def _why_overdue(self, job):
        if what := self._what_has_ended(job):
            return f"its {what} has ended"
        away = self._since(self.heard_at[job.id], self.stale_at.get(job.id, 0)) - _ROUNDING
        needs_client = job.has_client or job.state == "starting"
        if needs_client and away > job.ttl and job.id not in self._stale:
            return f"its client has been away for {away:.0f}s"
        if job.state == "running" and job.stop:
            waited = self._since(self.stopped_at[job.id]) - _ROUNDING
            return waited > _STOP_SECONDS and f"it was to be stopped {waited:.0f}s ago"
        if job.state == "running" and job.timeout and not self.witness.clock_jumped:
            has_run_for = self.server.now - self.started_at[job.id] - _ROUNDING
            return has_run_for > job.timeout and f"it has run for {has_run_for:.0f}s"
        return None

    def _since(self, *moments):
        """Every wait starts again after a start or a stall of the server."""
        return self.server.now - max(*moments, self.back_at)

    def _note_staleness(self):
        self.stale_at |= dict.fromkeys(self._stale, self.server.now)
        self._stale = [job.id for job in self.awaited() if self.may_be_stale(job)]


class JobLeases(_JobCheck):
    """A detached job keeps its lease, and releases it at the end.

    It tells the other checks of these releases and holds, as if the holder had ordered them.
    """

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self._stale, self._holds = [], []

    def ordering(self, what, *about):
        if what in ("renew", "confirm", "enable-token"):
            self._stale = []

    def committed(self, changes):
        super().committed(changes)
        self._note_keepers()
        for job in self._keepers():
            is_closed = "closed_at" in self.witness.stored("leases", job.lease)
            if is_closed and job.state == "running" and job.lease not in self.witness.released:
                self.fail(f"lease {job.lease} ends while {job.id} runs on it")

    def began(self):
        self._holds.clear()  # nobody was told of them
        self._note_keepers()

    def answered(self, batch, records, first):
        while self._holds:
            self.server.tell("ordered", "hold", *self._holds.pop())

    def changed(self, before, job):
        if not (before and before.state == "running" and job.state.has_ended):
            return
        if job.hold_on_failure and job.state in ("failed", "timed-out"):
            self._see_hold(job)
        if job.releases and job.lease:
            self._see_release(job)

    def _see_hold(self, job):
        node = self.witness.stored("nodes", job.node)
        if node and node["state"] == "held":
            self._holds.append((job.node, job.hold_on_failure))
        elif node and node["state"] == "in-use":
            self.fail(f"{job.id} is {job.state}, and its node is not held")
        elif job.state == "failed":  # a stop can run out in the batch that deletes the node
            self.fail(f"{job.id} has failed, and its node is deleted")

    def _see_release(self, job):
        witness, lease = self.witness, self.witness.stored("leases", job.lease)
        if job.id in self._stale or any(each.lease == job.lease for each in self._keepers()):
            if lease["state"] == "released" and job.lease not in witness.released:
                self.fail(f"{job.id} releases {job.lease}, which may still be in use")
        elif "closed_at" in lease:
            witness.released.add(job.lease)
            witness.renewing.discard(job.lease)
            self.server.tell("ordering", "release", job.lease)
        elif not self.may_be_stale(job):
            self.fail(f"{job.id} has ended, and has not released {job.lease}")

    def _keepers(self):
        return [job for job in self.awaited() if job.releases and job.lease]

    def _note_keepers(self):
        kept, keepers = self.witness.kept_until, self._keepers()
        kept |= {lease: min(until, self.server.now) for lease, until in kept.items()}
        kept |= {job.lease: math.inf for job in keepers}
        self._stale = [job.id for job in keepers if self.may_be_stale(job)]


def _jobs_in(items):
    found = [(key, text) for key, text in items.items() if text and key.startswith("jobs/")]
    return {job.id: job for job in codec.decode(found).all(Job)} if found else {}
