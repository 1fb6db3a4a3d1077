"""The case that breaks the requests of a delete. Its docstring states the contract."""

from functools import partial

from nodeyard.sdk import Instance, NotFound, Refusal, State
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.instances import require_capacity, settled
from nodeyard.testing.conformance.trials import (
    Finding,
    Recording,
    Trials,
    listing_requests,
    record,
    require_rate_limited,
    require_relay,
    told,
)
from nodeyard.testing.relay.exchanges import Fault
from nodeyard.testing.relay.traffic import Break

MOST_MACHINES = 6


def delete_survives_faults(harness: Harness) -> str:
    """Faults: a broken delete says so, hides nothing, and works when it is repeated."""
    require_relay(harness)
    listing_requests(harness)
    trials, budget = Trials(harness), harness.machines + MOST_MACHINES
    instance: Instance | None = _launched(harness)
    assert instance
    with harness.restarted():
        harness.listing()
        usual = record(harness, partial(harness.delete, instance))
    instance = None
    breaks = trials.breaks(harness.traffic.steps(usual.exchanges))
    with trials.reporting():
        # One instance serves for all the trials that leave it as it was, so those go first.
        for planned in sorted(breaks, key=lambda each: each.delivers and each.step.writes):
            if instance is None and harness.machines >= min(budget, harness.most_machines):
                trials.skip(planned)
                continue
            target, instance = instance or _launched(harness), None
            with trials.trying(planned), harness.restarted():
                if _break_delete(harness, trials, planned, usual, target):
                    instance = target
    return trials.summary("delete")


def _launched(harness: Harness) -> Instance:
    harness.clean_up()  # which repeats the last delete until it has worked
    spec = harness.spec()
    instance = require_capacity(harness, spec, settled(harness, harness.launch(spec)))
    harness.settle()
    return instance


def _break_delete(
    harness: Harness, trials: Trials, planned: Break, usual: Recording, instance: Instance
) -> bool:
    """Run one trial, and return whether the instance is untouched."""
    harness.listing()
    outcome = trials.attempt("delete", partial(harness.deleter.delete, instance), planned, usual)
    error, ending = outcome.error, told(outcome, "delete")
    is_untouched = bool(outcome.watch.broken) and not harness.traffic.accepted_writes(
        outcome.watch.exchanges
    )
    # If the kit cannot tell the driver's writes from its reads, any request may have deleted it.
    is_untouched &= bool(harness.traffic.accepted_writes(usual.exchanges))
    found = harness.listing().get(instance.id)
    if not is_untouched:
        harness.cleanup.note_delete(instance.id)
    if found and not instance.tags.items() <= found.tags.items():
        harness.cleanup.claim(instance.id)
        raise Finding("leaked", f"{instance.id} has lost its tags: leave them until it is gone")
    if is_untouched and (found is None or found.state is State.DELETING):
        raise Finding(
            "hidden",
            f"{instance.id} is no longer listed as it was, although the cloud never got the "
            "delete: list what the cloud reports",
        )
    if is_untouched and (error is None or isinstance(error, NotFound)):
        raise Finding(
            "error hidden",
            f"{ending}, which counts as success, but the cloud never got the delete: let the error "
            "be raised, and raise NotFound only if the cloud says so",
        )
    is_unknown = planned.step.writes and planned.fault not in (Fault.REFUSE, Fault.THROTTLE)
    last_was_broken = bool(outcome.watch.broken and outcome.watch.exchanges[-1].fault)
    is_refusal = isinstance(error, Refusal) and not isinstance(error, NotFound)
    if is_unknown and last_was_broken and is_refusal:
        raise Finding(
            "wrongly called a refusal",
            f"{ending}, which says that nothing was done: raise a plain DriverError after a 5xx, "
            "a time-out or a lost reply",
        )
    require_rate_limited(harness, outcome, "delete")
    return is_untouched
