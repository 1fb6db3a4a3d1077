"""Cases that break or edit the requests of a listing. Each docstring states a contract."""

import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial

from nodeyard.sdk import Instance, Resource, State
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.instances import ready
from nodeyard.testing.conformance.outcomes import Breach, Skipped
from nodeyard.testing.conformance.trials import (
    Finding,
    Outcome,
    Recording,
    Trials,
    attempt,
    listing_requests,
    record,
    require_rate_limited,
    require_recovery,
)
from nodeyard.testing.relay.exchanges import Exchange
from nodeyard.testing.relay.traffic import Break, Watch

_STATE_KEY = re.compile("(?i)state|status|phase|power")
_RUNNING_WORDS = ("running", "active", "started", "online", "on", "up", "poweredon")
_STOPPED_WORDS = ("stopped", "shutoff", "off", "offline", "poweredoff")
_OTHER_WORDS = ("stopping", "paused", "error", "failed")
_NO_STATE = "nonesuch"
_INSTANCES = re.compile("(?i)instance|server|machine|vm|droplet|pod|node")


def listing_survives_faults(harness: Harness) -> str:
    """Faults: a broken listing raises or is still complete, and the next one works."""
    listing_requests(harness)
    trials = Trials(harness)
    with trials.reporting(), harness.restarted():
        # This driver object lists only before the launch, so anything that it caches is stale.
        harness.listing()
        harness.all_resources()
        with harness.restarted():
            ids = {ready(harness).id}
            harness.settle()
            calls = {"list_instances": ids, "list_resources": {x.id for x in harness.resources()}}
            usual = {what: record(harness, partial(_listed, harness, what)) for what in calls}
        for what, expected in calls.items():
            _break_listings(harness, trials, what, expected, usual[what])
    return trials.summary("a listing")


def stopped_is_listed(harness: Harness) -> str:
    """Requests: a listing neither filters out a stopped instance nor drops it from the reply."""
    listing_requests(harness)
    instance = ready(harness)
    harness.settle()
    with harness.restarted():
        exchanges = record(harness, harness.listing).exchanges
    # Without the relay there are no replies, so only its name says what a request lists.
    names = {
        each.name
        for each in exchanges
        if (instance.id.encode() in each.reply if harness.relay else _INSTANCES.search(each.name))
    }
    for name in names:
        _require_no_state_filter(name, [each for each in exchanges if each.name == name])
    if harness.relay is None:
        raise Skipped("no request filters by state; to see the rest, it needs --intercept")
    words = {
        value
        for each in exchanges
        if instance.id.encode() in each.reply
        for path, value in each.answered.items()
        if _STATE_KEY.search(path) and value.lower() in _RUNNING_WORDS
    }
    states = _states_by_word(harness, instance.id, words) if words else {}
    dropped = [word for word, state in states.items() if state in (None, State.DELETING)]
    understood = next((word for word in _STOPPED_WORDS if states.get(word) is State.STOPPED), None)
    # A driver may keep only the states that its cloud has, if stopped is among them.
    if dropped and not (_NO_STATE in dropped and set(_STOPPED_WORDS) - set(dropped)):
        raise Breach(
            f"stopped instances left out: when the cloud calls {instance.id} '{dropped[0]}', the "
            f"driver lists it {'as DELETING' if states[dropped[0]] else 'no more'}, so Nodeyard "
            "would treat it as gone: list instances in every state"
        )
    if not understood:
        raise Skipped("the kit could not make the cloud's reply say that an instance has stopped")
    return f"tried by changing the state to '{understood}' in the cloud's reply"


def _states_by_word(harness: Harness, key: str, running: set[str]) -> dict[str, State | None]:
    """Return how the driver lists an instance when the cloud has each word for its state."""
    states: dict[str, State | None] = {}
    with harness.restarted():
        for word in (*_STOPPED_WORDS, *_OTHER_WORDS, _NO_STATE):
            watch = Watch(edit_reply=partial(_with_state, key, running, word))
            outcome = attempt(
                harness, "list_instances", partial(_read, harness, "list_instances"), watch
            )
            if not watch.exchanges:  # it answered from its cache
                outcome = edited_listing(harness, watch)
            if not outcome.error:  # otherwise this cloud has no such state
                states[word] = found.state if (found := outcome.result.get(key)) else None
    return states


def _break_listings(
    harness: Harness, trials: Trials, what: str, expected: set[str], warm: Recording
) -> None:
    if not expected:
        return
    with harness.restarted():
        cold = record(harness, partial(_listed, harness, what))
    for usual in (warm, cold):
        for planned in trials.breaks(harness.traffic.steps(usual.exchanges)):
            with trials.trying(planned), ExitStack() as stack:
                if usual is cold:  # these are logins and the like, which a driver makes once
                    stack.enter_context(harness.restarted())
                _break_listing(harness, trials, planned, usual, what, expected)
                if usual is cold:
                    _require_recovery(harness, what, expected)
        if usual is warm:
            _require_recovery(harness, what, expected)


def _break_listing(
    harness: Harness, trials: Trials, planned: Break, usual: Recording, what: str, ids: set[str]
) -> None:
    outcome = trials.attempt(what, partial(_read, harness, what), planned, usual)
    if outcome.watch.broken and not outcome.error and not ids <= outcome.result.keys():
        raise Finding(
            "error hidden",
            f"{what} returned {'an incomplete' if outcome.result else 'an empty'} listing, so "
            f"{min(ids - outcome.result.keys())} would be treated as deleted: let the error be "
            "raised",
        )
    require_rate_limited(harness, outcome, what)


def _require_recovery(harness: Harness, what: str, ids: set[str]) -> None:
    def look() -> None:
        if lacking := ids - _listed(harness, what).keys():
            cause = f"after the fault was over, {what} still lacked {min(lacking)}"
            raise Finding("error remembered", f"{cause}: cache no failure")

    require_recovery(harness, look)


def _read(harness: Harness, what: str) -> dict[str, Instance | Resource]:
    method: Callable[[], Iterable[Instance | Resource]]
    method = getattr(harness.launcher if what == "list_instances" else harness.deleter, what)
    return {each.id: each for each in method()}


def _listed(harness: Harness, what: str) -> dict[str, Instance | Resource]:
    return harness.call(what, _read, harness, what)


def edited_listing(harness: Harness, watch: Watch) -> Outcome:
    """List with a new driver object, which can neither use a cache nor keep a false reply."""
    with harness.restarted():
        return attempt(harness, "list_instances", partial(_read, harness, "list_instances"), watch)


def _require_no_state_filter(name: str, requests: list[Exchange]) -> None:
    sent = " ".join(f"{key}={value}" for x in requests for key, value in x.sent.items()).lower()
    words = set(re.findall("[a-z]+", sent))
    asks_for_running = re.search(r"[=,:\"' ](running|active)\b(?!=)", sent)
    asks_for_stopped = words & {*_STOPPED_WORDS, "exited"}
    if _STATE_KEY.search(sent) and asks_for_running and not asks_for_stopped:
        raise Breach(
            f"stopped instances left out: {name} asks only for some states, such as "
            f"'{asks_for_running[1]}', so a holder would lose a stopped machine: ask for all"
        )


def _with_state(instance_id: str, words: set[str], state: str, exchange: Exchange) -> bytes:
    reply = exchange.reply
    for word in words if instance_id.encode() in reply else ():
        spelt = state.upper() if word.isupper() else state.title() if word.istitle() else state
        reply = re.sub(rb'(?<=[">])%b(?=<|"(?!\s*:))' % word.encode(), spelt.encode(), reply)
    return reply
