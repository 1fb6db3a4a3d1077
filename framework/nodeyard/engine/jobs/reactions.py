"""What jobs do at a start, after a stall, and when a record that they depend on changes."""

import math
from collections.abc import Collection

from nodeyard.engine.jobs import access, jobs
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import AnyCall
from nodeyard.engine.state.quarantine import blaming
from nodeyard.model.codec import Stored, key_of
from nodeyard.model.ids import serial_of
from nodeyard.model.job_records import Job
from nodeyard.model.records import Node
from nodeyard.model.token_records import Token


def recover(state: State, stored: Stored) -> None:
    for job in sorted(stored.all(Job), key=lambda job: serial_of(job.id)):
        jobs.recover(state, job)


def resume(state: State, calls: Collection[AnyCall]) -> list[AnyCall]:
    # In this order, the jobs that ended first are still the first to be dropped.
    for job in sorted(state.jobs.open.values(), key=lambda job: job.ended_at or math.inf):
        with blaming(job):
            jobs.close_if_done(state, job)
            if job.id not in state.jobs.open:
                continue
            if job.not_durable and state.is_new_process:
                jobs.lose(state, job, f"the server stopped while it ran, and {job.not_durable}")
            elif not access.is_left_alone(state, job):
                jobs.start_timers(state, job)
                _review_soon(state, job)
    return []


def extend_after_stall(state: State) -> None:
    for job in state.jobs.open.values():
        if not access.is_left_alone(state, job):
            jobs.extend_after_stall(state, job)


def review_changed(state: State) -> None:
    for key, record in state.journal.batch.changes.items() if state.jobs.dependants else ():
        for job in state.jobs.dependants.get(key, {}).values():
            if access.is_left_alone(state, job):
                continue
            if access.why_ended(state, job):
                _review_soon(state, job)
            elif isinstance(record, Token):  # its client could not come back while it was disabled
                jobs.renew(state, job)
                jobs.watch_token(state, job)


def node_reclaimed(state: State, node: Node) -> None:
    # A timer, because ending a job can release the lease that is about to be told of the loss.
    for job in state.jobs.dependants.get(key_of(node), {}).values():
        if not (job.node_was_lost or access.is_left_alone(state, job)):
            state.after(0, ("reclaimed", job.id), jobs.lose_to_provider, job, node)


def review_all(state: State) -> None:
    for job in state.jobs.open.values() if state.policy.permanent else ():
        _review_soon(state, job)


def _review_soon(state: State, job: Job) -> None:
    # Ending a job can release a lease, which is too late once the batch has settled.
    state.after(0, ("review", job.id), jobs.review, job)
