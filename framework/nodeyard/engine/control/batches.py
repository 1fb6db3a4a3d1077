"""The steps of a batch: set the time, apply commands and results, then do the follow-up work."""

from nodeyard.engine.control import configuration, dispatch
from nodeyard.engine.hosts import eviction, health
from nodeyard.engine.leases import deadlines, pending
from nodeyard.engine.reconcile import restore_guard
from nodeyard.engine.scheduler import allocator, launch_cancellation
from nodeyard.engine.state import State
from nodeyard.engine.state.journal import Batch
from nodeyard.engine.state.quarantine import blaming
from nodeyard.engine.state.timers import Timer
from nodeyard.model.records import LeaseState, ProviderRecord

# Waking this much later than planned means that the process was stalled.
_STALL_SECONDS = 2.0


def begin(state: State, now: float, wall: float) -> None:
    stalled = now - max(state.timers.next_due(), state.batch_time) > _STALL_SECONDS
    state.set_time(now, wall)
    if stalled:
        deadlines.extend_after_stall(state)
        health.extend_after_stall(state)
        state.hooks.stalled(state)


def settle(state: State) -> Batch:
    """Do all the follow-up work of the batch, and return what to commit and which calls to make.

    Timers fire last, so that a renewal or a result that arrives at its deadline still counts.
    """
    _do_marked_work(state)
    for timer in state.timers.due(state.now):
        with blaming(_subject_of(timer)):
            timer.action(*timer.args)
    _do_marked_work(state)
    state.hooks.settled(state)
    configuration.remove_drained_providers(state)
    restore_guard.raise_alarm(state)
    for provider in state.providers.values():
        with blaming(provider.record):
            dispatch.start_calls(state, provider)
    return state.journal.take()


def _subject_of(timer: Timer) -> object:
    """Return the record that a timer concerns, which is its first argument after the state."""
    subject = next(iter(timer.args[1:]), None)
    return getattr(subject, "record", subject)


def _do_marked_work(state: State) -> None:
    # One lease can end an allocation pass early, so allow several passes per pending lease.
    for _ in range(1000 + 10 * state.lease_counts[LeaseState.PENDING]):
        restore_guard.end_of_start(state)
        for provider in state.providers.values():
            if not state.is_quarantined(ProviderRecord, provider.name):
                with blaming(provider.record):
                    eviction.resume_launches(state, provider)
                    launch_cancellation.cancel_blocked(state, provider)
        state.hooks.before_leases(state)
        if not state.dirty:
            return
        if state.dirty.take("feasibility"):
            pending.recheck_feasibility(state)
        while state.dirty.has_leases:
            for lease in filter(None, map(state.leases.get, state.dirty.take_leases())):
                with blaming(lease):
                    pending.review(state, lease)
        state.hooks.after_leases(state)
        if not state.dirty.has_leases and state.dirty.take("allocation") and not state.starting:
            allocator.allocate(state)
    raise AssertionError("the engine does not come to rest")
