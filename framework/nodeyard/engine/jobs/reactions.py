"""What jobs do at a start, after a stall, and when a record that they depend on changes."""

from collections.abc import Collection

from nodeyard.engine.jobs import access, jobs
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import AnyCall
from nodeyard.engine.state.quarantine import blaming
from nodeyard.model.codec import Stored
from nodeyard.model.ids import serial_of
from nodeyard.model.job_records import Job


def recover(state: State, stored: Stored) -> None:
    for job in sorted(stored.all(Job), key=lambda job: serial_of(job.id)):
        state.jobs.add(job)


def resume(state: State, calls: Collection[AnyCall]) -> list[AnyCall]:
    for job in list(state.jobs.open.values()):
        with blaming(job):
            jobs.close_if_done(state, job)
            if job.id not in state.jobs.open:
                continue
            if job.not_durable and state.is_new_process:
                jobs.lose(state, job, f"the server stopped while it ran, and {job.not_durable}")
            elif state.policy.permanent or job.not_durable:  # see `State.serves`
                jobs.start_timers(state, job)
                _review_soon(state, job)
    return []


def extend_after_stall(state: State) -> None:
    """Give clients their whole ttl again, since they could not reach a stalled server."""
    for job in state.jobs.open.values():
        if state.timers.when(jobs.client_slot(job)) is not None:
            jobs.renew(state, job)


def review_changed(state: State) -> None:
    if state.jobs.dependants:
        for key in state.journal.batch.changes:
            for job in state.jobs.dependants.get(key, {}).values():
                if access.why_ended(state, job):
                    _review_soon(state, job)


def review_all(state: State) -> None:
    for job in state.jobs.open.values() if state.policy.permanent else ():
        _review_soon(state, job)


def _review_soon(state: State, job: Job) -> None:
    # Ending a job can release a lease, which is too late once the batch has settled.
    state.after(0, ("review", job.id), jobs.review, job)
