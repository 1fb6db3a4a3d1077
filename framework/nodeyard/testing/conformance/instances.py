"""Helpers that launch or delete a test instance, and wait for each step."""

import math

from nodeyard.sdk import DriverError, Instance, LaunchSpec, NoCapacity, Refusal, State
from nodeyard.sdk.errors import DefaultKeysRefused
from nodeyard.testing.conformance.driver_calls import describe
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.outcomes import Breach, require


def started(harness: Harness, spec: LaunchSpec | None = None) -> Instance:
    """Launch an instance, and return it once it is listed."""
    return harness.listed(harness.launch(spec or harness.spec()))


def settled(harness: Harness, instance_id: str) -> Instance:
    """Wait until an instance has finished starting or reports an error, and return it."""

    def look() -> Instance | None:
        instance = harness.listed(instance_id)
        return instance if instance.error or instance.state is not State.STARTING else None

    return harness.until(look, harness.policy.launch_timeout, "it neither ran nor failed")


def require_capacity(harness: Harness, spec: LaunchSpec, instance: Instance) -> Instance:
    """Return the instance, or raise NoCapacity if the provider accepted it and then had none."""
    if instance.state is State.FAILED and isinstance(instance.error, NoCapacity):
        harness.refused = spec
        harness.zones_for(spec.label).filled[spec.zone] -= 1
        raise NoCapacity(str(instance.error))
    return instance


def ready(harness: Harness, spec: LaunchSpec | None = None) -> Instance:
    """Launch an instance, and return it once it is ready to be leased."""
    spec = spec or harness.spec()
    instance_id = started(harness, spec).id
    causes: list[DriverError] = []
    refused_since = math.inf

    def look() -> Instance | None:
        nonlocal refused_since
        instance = require_capacity(harness, spec, harness.listed(instance_id))
        require(instance.state is not State.FAILED, f"its instance failed: {instance.error}")
        if instance.state is not State.RUNNING:
            return None
        answer = _answer(harness, "finish", spec, instance)
        if answer is True and harness.settings.ready_check != "none":
            answer = probe(harness, instance)
        causes[:] = [answer] if isinstance(answer, DriverError) else []
        now = harness.clock.monotonic()
        is_refused = isinstance(answer, DefaultKeysRefused)
        refused_since = min(refused_since, now) if is_refused else math.inf
        has_no_key = now >= refused_since + harness.policy.key_wait
        return instance if answer is True or has_no_key else None

    failure = "the instance was not listed as RUNNING, with finish and probe returning True,"
    try:
        return harness.until(look, harness.policy.launch_timeout, failure)
    except Breach as breach:
        raise Breach("; ".join([str(breach), *map(describe, causes)])) from None


def probe(harness: Harness, instance: Instance) -> bool | DriverError:
    """Return the probe's answer, or the error with which it says why the instance is not ready."""
    return _answer(harness, "probe", instance)


def _answer(harness: Harness, method: str, *arguments: object) -> bool | DriverError:
    """Like the engine, take any error but a refusal to mean that the instance is not ready yet."""
    try:
        return bool(harness.call(method, getattr(harness.launcher, method), *arguments))
    except Refusal:
        raise
    except DriverError as error:
        return error


def destroy(harness: Harness, instance: Instance) -> None:
    """Delete an instance, repeating the call until listings no longer show it."""
    harness.delete(instance)

    def look() -> bool:
        if current := harness.listing().get(instance.id):
            harness.delete(current)
        return current is None

    failure = f"instance {instance.id} was deleted again and again, but did not leave the listing"
    harness.until(look, harness.policy.delete_timeout, failure)
