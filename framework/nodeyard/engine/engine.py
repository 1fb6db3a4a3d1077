"""The steps of a batch: set the time, take in commands and facts, then settle."""

from nodeyard.engine import allocator, configuring, dispatch, leases, restores, withdrawing
from nodeyard.engine.clusters import setup
from nodeyard.engine.hosts import crowding, health
from nodeyard.engine.images import review
from nodeyard.engine.journal import Batch
from nodeyard.engine.stacks import mending
from nodeyard.engine.state import State
from nodeyard.model.records import LeaseState

# Waking this much later than asked means that the process stood still.
_STALL_SECONDS = 2.0


def begin(state: State, now: float, wall: float) -> None:
    stalled = now - max(state.timers.next_due(), state.now) > _STALL_SECONDS
    state.now, state.journal.wall = now, wall
    if stalled:
        leases.excuse_stall(state)
        health.excuse_stall(state)


def settle(state: State) -> Batch:
    """Draw every consequence of what was taken in, and return what to commit and call.

    Timers fire last, so that a renewal or an answer that came with its deadline still counts.
    """
    _catch_up(state)
    for timer in state.timers.due(state.now):
        timer.action(*timer.args)
    _catch_up(state)
    setup.drop_the_emptied(state)
    configuring.drop_the_drained(state)
    for provider in state.providers.values():
        dispatch.start_calls(state, provider)
    return state.journal.take()


def _catch_up(state: State) -> None:
    # A pass can end early for one lease's sake, so each may need a few.
    for _ in range(1000 + 10 * state.lease_counts[LeaseState.PENDING]):
        restores.end_of_start(state)
        for provider in state.providers.values():
            crowding.let_in(state, provider)
            withdrawing.withdraw(state, provider)
        if state.review_images:
            state.review_images = False
            review.review(state)
        unsettled = state.unreviewed or state.unkept or state.rejudge or state.reallocate
        if not (unsettled or state.review_images):
            return
        if state.rejudge:
            state.rejudge = False
            leases.fail_the_hopeless(state)
        while state.unreviewed:
            waiting, state.unreviewed = state.unreviewed, {}
            for lease_id in waiting:
                if lease := state.leases.get(lease_id):
                    leases.review(state, lease)
        unkept, state.unkept = state.unkept, {}
        for name in unkept:
            if stack := state.stacks.get(name):
                mending.review(state, stack)
        if state.reallocate and not state.unreviewed:
            state.reallocate = False
            if not state.starting:
                allocator.allocate(state)
    raise AssertionError("the engine does not come to rest")
