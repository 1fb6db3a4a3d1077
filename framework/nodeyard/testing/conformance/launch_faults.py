"""Cases that watch or break the requests of a launch. Each docstring states a contract."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

from nodeyard.sdk import Instance, LaunchSpec, NoCapacity, Owner, Refusal, State
from nodeyard.sdk.ownership import NODE_TAG
from nodeyard.testing.conformance.capacity import most_at_once
from nodeyard.testing.conformance.creations import Creation
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.instances import ready, require_capacity, settled
from nodeyard.testing.conformance.outcomes import Breach, Skipped
from nodeyard.testing.conformance.trials import (
    Finding,
    Outcome,
    Recording,
    Trials,
    listing_requests,
    record,
    require_rate_limited,
    require_recovery,
    require_relay,
    told,
)
from nodeyard.testing.relay.exchanges import Exchange, Fault
from nodeyard.testing.relay.traffic import Break, Watch

MOST_TRIAL_MACHINES = 10

# The cloud carries these out, so that a wrong refusal or a blind retry has a visible result.
_DELIVERED = (Fault.FAIL, Fault.HANG)
_DELETED_WITH_IT = re.compile(r"(?i)(delete.?on.?terminat\w+|auto.?delete|delete.?with\w*)$")
_FOR_EACH_MACHINE = "may be left for each machine that the kit made: look for it at the provider"
_DISK_ID = re.compile(r"(?i).*(volume|disk)[\w.]*?(id|s\.\d+)$")


def creations_are_tagged(harness: Harness) -> str:
    """Requests: tags go with the instance's creation, and no volume or port goes unlisted."""
    listing_requests(harness)
    tried = []
    for label in harness.labels:
        with harness.using(label):
            if _fits(harness):
                _inspect_launch(harness)
                tried.append(label)
    return f"read the requests that launch {', '.join(tried)}"


def requests_are_throttled(harness: Harness) -> None:
    """Requests: a listing, a launch and a delete each wait for the provider's rate limit."""
    listing_requests(harness)
    context, waits = harness.driver.context, list[object]()
    throttle = context.throttle

    def counted(*arguments: Any, **keywords: Any) -> None:
        waits.append(None)
        throttle(*arguments, **keywords)

    def check(what: str, work: Callable[[], object]) -> None:
        waits.clear()
        if (exchanges := record(harness, work).exchanges) and not waits:
            raise Breach(
                f"{what} sent {exchanges[0].name} and ignored the provider's `rate`: call "
                "`self.context.throttle()` before each request"
            )

    spec, ids = harness.spec(), list[str]()
    with patch.object(context, "throttle", counted), harness.restarted():
        check("list_instances", harness.listing)
        harness.prepare(spec)
        check("launch", lambda: ids.append(harness.launch_prepared(spec)))
        check("delete", partial(harness.delete, harness.listed(ids[0])))


def launch_survives_faults(harness: Harness) -> str:
    """Faults: a broken launch leaks, doubles and hides nothing, and is no false refusal."""
    require_relay(harness)
    listing_requests(harness)
    trials = Trials(harness)
    budget = harness.machines + len(harness.labels) + MOST_TRIAL_MACHINES
    with trials.reporting():
        for label in harness.labels:
            with harness.using(label):
                if _fits(harness):
                    _break_launches(harness, trials, budget)
    return trials.summary("launch")


def _fits(harness: Harness) -> bool:
    try:
        most_at_once(harness)
    except Skipped:
        if harness.label == harness.labels[0]:
            raise
        return False  # the case for other labels says so in the summary
    return True


def _inspect_launch(harness: Harness) -> None:
    spec, creations = harness.spec(), harness.cleanup.creations
    with harness.traffic.watching(Watch()) as watch:
        instance = ready(harness, spec)
    writes, tag = harness.traffic.accepted_writes(watch.exchanges), spec.tags[NODE_TAG]
    for number, write in enumerate(writes):
        earlier = list(filter(creations.makes_instance, writes[:number])) or writes[:number]
        is_late = earlier and not any(each.mentions(tag) for each in earlier)
        # An id that comes from the name is also in the request that creates the instance.
        is_second = spec.name not in instance.id or any(map(creations.makes_instance, earlier))
        if is_late and is_second and write.mentions(tag) and write.mentions(instance.id):
            raise Breach(
                f"tags set by a second request: {write.name} tags the instance after it is made, "
                "so a failure in between leaks it: put `spec.tags` in the request that creates it"
            )
    _require_listed_side_resources(harness, writes)


def _require_listed_side_resources(harness: Harness, writes: list[Exchange]) -> None:
    cleanup = harness.cleanup
    requests = cleanup.creations.side_requests(writes)
    keeping = [
        (each, path)
        for each in writes
        for path, value in each.sent.items()
        if _DELETED_WITH_IT.search(path) and value.lower() == "false"
    ]
    if requests or keeping:
        harness.clock.sleep(harness.policy.listing_lag)
    ids = [each.id for each in harness.all_resources()]
    own = harness.resources()
    cure = "tag it as it is made, return it from list_resources, and delete it in delete_resource"

    def is_listed(request: Exchange) -> bool:
        if request.status is None:  # without the relay, the kit sees no reply
            return bool(own)
        values = set(filter(None, request.answered.values()))
        return any(key in values or request.mentions(key) for key in ids) or (
            len(own) >= len(requests)  # the driver may have ids of its own making
        )

    if unlisted := [each for each in requests if not is_listed(each)]:
        cleanup.unlisted_requests |= {each.name for each in unlisted}
        if not cleanup.creations.side_resources(unlisted):
            cleanup.left[f"what {unlisted[0].name} made"] = _FOR_EACH_MACHINE
        raise Breach(
            f"leaked side resource: {unlisted[0].name} makes something that the driver does not "
            f"list, so Nodeyard cannot remove it if the launch or the delete fails: {cure}"
        )
    if keeping and not own:
        cleanup.left["a volume"] = _FOR_EACH_MACHINE
        raise Breach(
            f"leaked volume: {keeping[0][0].name} sets {keeping[0][1]} to false, and the driver "
            f"lists no side resource: have it deleted with the instance, or {cure}"
        )
    _require_disks_to_go(harness, writes, ids)


def _require_disks_to_go(harness: Harness, writes: list[Exchange], listed_ids: list[str]) -> None:
    """Check that disks which the cloud made by itself go with their instance."""
    relay, cleanup = harness.relay, harness.cleanup

    def disks(exchanges: list[Exchange]) -> dict[str, tuple[Creation, str]]:
        return {
            key: (
                Creation(key, each),
                f"{each.path.rstrip('/').rpartition('/')[0]}/{kind[1].lower()}s",
            )
            for each in filter(cleanup.creations.makes_instance, exchanges)
            if each.is_accepted and not (each.action or each.is_signed)
            for path, key in each.answered.items()
            if (kind := _DISK_ID.search(path)) and key and not each.mentions(key)
        }

    # An id that another instance's reply has too is a template's or a type's.
    counts = Counter(key for each in harness.traffic.writes for key in disks([each]))
    own = {key: disk for key, disk in disks(writes).items() if counts[key] == 1 < len(counts)}
    harness.clean_up()
    for key, (disk, collection) in own.items():
        assert relay
        seconds = harness.policy.call_timeout
        read = partial(relay.ask, disk.exchange, "GET", f"{collection}/{key}", seconds)

        def is_gone(key: str = key, read: partial[Exchange] = read) -> bool:
            found = read()
            return found.status != 200 or key not in found.answered.values()

        if key not in listed_ids and not harness.poll(is_gone, harness.policy.delete_timeout):
            for other, (each, _) in disks(harness.traffic.writes).items():
                if counts[other] == 1:
                    cleanup.remove_unlisted(each, collection)
            harness.halted = "each launch leaves a volume"
            raise Breach(
                f"leaked volume: {disk.exchange.name} also made {key}, which outlives its "
                "instance: delete it with the instance, or return it from list_resources"
            )


def _break_launches(harness: Harness, trials: Trials, budget: int) -> None:
    spec = harness.spec()
    with harness.restarted():
        harness.listing()  # the engine, too, lists before it launches
        preparing = record(harness, partial(harness.prepare, spec))
        ids: list[str] = []
        launching = record(harness, lambda: ids.append(harness.launch_prepared(spec)))
    require_capacity(harness, spec, settled(harness, ids[0]))
    harness.clean_up()
    steps = harness.traffic.steps
    for planned in trials.breaks(steps(launching.exchanges), _DELIVERED):
        if harness.machines >= min(budget, harness.most_machines):
            trials.skip(planned)
            continue
        with trials.trying(planned), harness.restarted():
            _break_launch(harness, trials, planned, launching)
        harness.clean_up()
    for planned in trials.breaks(steps(preparing.exchanges), _DELIVERED):
        with trials.trying(planned), harness.restarted():
            _break_prepare(harness, trials, planned, preparing)
        harness.clean_up()


def _break_launch(harness: Harness, trials: Trials, planned: Break, usual: Recording) -> None:
    before, spec = harness.listing(), harness.spec()
    harness.prepare(spec)
    try:
        outcome = trials.attempt("launch", partial(harness.launcher.launch, spec), planned, usual)
    except BaseException:
        harness.note_launch(None)
        raise
    if isinstance(outcome.error, NoCapacity) and not outcome.watch.broken:
        harness.refused = spec
        raise outcome.error
    if any(each.repeats for each in outcome.watch.exchanges):
        harness.untried.append("Whether the cloud honours the ClientToken of a repeated launch.")
    returned = getattr(outcome.result, "id", outcome.result)
    writes = harness.traffic.accepted_writes(outcome.watch.exchanges)
    creations = harness.cleanup.creations
    made = [each for each in creations.instances(writes) if not creations.was_deleted(each.id)]
    if returned or writes:
        harness.note_launch(returned if isinstance(returned, str) else None, spec)

    def tagged() -> list[Instance]:
        owner, found = Owner.of(spec.tags), harness.listing().values()
        return [x for x in found if Owner.of(x.tags) == owner and x.state is not State.DELETING]

    found = harness.poll(tagged, harness.policy.listing_lag if returned or writes else 0) or []
    if len(made) > 1 or max(Counter(each.name for each in writes).values(), default=0) > 1:
        harness.settle()
        found = tagged()
    if len(found) < 2 and (found or made):
        harness.cleanup.is_uncertain = False
    harness.machines += max(len(found), len(made), 1) - 1
    _judge_launch(harness, spec, outcome, found, made, set(before))
    require_rate_limited(harness, outcome, "launch")


def _judge_launch(
    harness: Harness,
    spec: LaunchSpec,
    outcome: Outcome,
    found: list[Instance],
    made: list[Creation],
    before: set[str],
) -> None:
    ids, ending = [each.id for each in found], told(outcome, "launch")
    if len(ids) > 1:
        raise Finding(
            "doubled",
            f"one launch made the instances {', '.join(ids)}: never resend a request that may "
            "have arrived, unless it has a token by which the cloud knows it again",
        )
    for each in made:
        if each.id not in ids and each.id not in before:
            raise Finding(
                "leaked",
                f"{ending}, and the cloud made {each.id}, which is not listed with the launch's "
                "tags: put `spec.tags` in the request that creates it, and list it in any state",
            )
    if ids and isinstance(outcome.error, Refusal):
        raise Finding(
            "wrongly called a refusal",
            f"{ending}, which says that nothing was done, but {ids[0]} exists: raise a plain "
            "DriverError after a 5xx, a time-out or a lost reply, and once the instance is made",
        )
    returned = getattr(outcome.result, "id", outcome.result)
    if not outcome.error and returned not in ids:
        raise Finding(
            "hidden error",
            f"launch returned {returned!r}, which is not listed with the launch's tags: let the "
            "error be raised",
        )
    if found and not spec.tags.items() <= found[0].tags.items():
        raise Finding(
            "tags missing", f"{ids[0]} lacks some tags: send all of `spec.tags` in one request"
        )


def _break_prepare(harness: Harness, trials: Trials, planned: Break, usual: Recording) -> None:
    harness.listing()
    spec, harness.cleanup.is_needed = harness.spec(), True

    def prepare() -> bool:
        return harness.launcher.prepare(spec)

    # The requests are counted over all calls of prepare, as in the recording.
    watch = Watch(planned=planned)

    def has_ended() -> Outcome | None:
        outcome = trials.attempt("prepare", prepare, planned, usual, watch)
        return outcome if outcome.result or outcome.error or watch.broken else None

    outcome = harness.until(has_ended, harness.policy.launch_timeout, "prepare did not end")
    creations = harness.cleanup.creations
    made = [
        each
        for each in creations.side_resources(watch.exchanges)
        if not creations.was_deleted(each.id)
    ]
    if harness.traffic.accepted_writes(watch.exchanges):
        harness.restart_lag()

    def lacking() -> list[Creation]:
        own = harness.resources()
        ids = {each.id for each in own}
        return [each for each in made if each.id not in ids and len(own) < len(made)]

    if not harness.poll(lambda: not lacking(), harness.policy.listing_lag):
        for each in lacking():
            if each.id not in {resource.id for resource in harness.all_resources()}:
                harness.cleanup.remove_unlisted(each)
            raise Finding(
                "leaked",
                f"{told(outcome, 'prepare')}, and the cloud made {each.id}, which is not listed "
                "with the launch's tags: put `spec.tags` in the request that creates it",
            )
    harness.cleanup.is_uncertain |= bool(harness.traffic.accepted_writes(watch.broken)) and not made
    require_rate_limited(harness, outcome, "prepare")
    if outcome.error and not planned.step.writes:
        require_recovery(harness, partial(harness.call, "prepare", prepare))
