"""Cases for a driver's optional capabilities. Each case's docstring states its contract."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from nodeyard.config.plugins import overrides
from nodeyard.sdk import (
    Credential,
    DriverError,
    Instance,
    LaunchSpec,
    NoCapacity,
    NodeLauncher,
    Owner,
    QuotaExceeded,
    QuotaSupport,
    Refusal,
    Resource,
    State,
    Unsupported,
    scale,
    shortfall,
)
from nodeyard.testing.conformance.capacity import free_quota, is_allowed, most_at_once
from nodeyard.testing.conformance.driver_calls import describe
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.instances import ready, settled, started
from nodeyard.testing.conformance.outcomes import Breach, Skipped, require
from nodeyard.testing.conformance.single_calls import require_tags


def quota_is_readable(harness: Harness) -> None:
    """Quota: the limits, the foreign use and the cost of every label can be read."""
    quota = _quota(harness)
    snapshot = harness.call("reading the quota", quota.snapshot, harness.observe())
    for label, cause in snapshot.unpriced.items():
        raise Breach(f"cost failed for the label {label}: {cause}")
    if (names := quota.resource_names(list(harness.driver.labels.values()))) is not None:
        for name in set().union(*snapshot.costs.values()) - {"instances", *names}:
            raise Breach(f"a label costs {name}, so nobody can limit it: add it to resource_names")


def quota_counts_others(harness: Harness) -> None:
    """Quota: only other installations' instances count as foreign use."""
    _quota(harness)
    before, cost = free_quota(harness)
    limited = [name for name, amount in cost.items() if amount and name in before]
    if not limited:
        raise Skipped(f"the provider limits nothing that {harness.label} costs")
    ready(harness)
    with_ours = free_quota(harness)[0]
    harness.clean_up()
    ready(harness, harness.spec(installation=f"{harness.installation}x"))
    with_theirs = free_quota(harness)[0]
    # Other users' usage may change meanwhile, so only an exact match fails the case.
    for name in limited:
        require(
            before[name] - with_ours.get(name, 0) != cost[name],
            f"the kit's own instance is counted in the foreign use of {name}, so it counts twice: "
            "leave `listing.ours` out of foreign_usage",
        )
        require(
            with_theirs.get(name) != before[name],
            f"another installation's instance is not in the foreign use of {name}: give each "
            "listed Instance its `cost`, or override foreign_usage",
        )


def quota_refusal_is_typed(harness: Harness) -> None:
    """Quota: a launch past the provider's quota is refused as QuotaExceeded or NoCapacity."""
    _quota(harness)
    (free, cost), count = free_quota(harness), most_at_once(harness)
    if not shortfall(scale(cost, count + 1), free) or not is_allowed(harness, count + 1, cost):
        raise Skipped("the quota is too large to fill with the instances that the kit may launch")
    for _ in range(count):
        started(harness)
    try:
        instance_id = harness.launch(harness.spec())
    except (QuotaExceeded, NoCapacity):
        return
    except DriverError as error:
        raise Breach(f"{describe(error)}: raise QuotaExceeded, so that the lease waits") from None

    instance = settled(harness, instance_id)
    if instance.state is State.RUNNING:
        raise Skipped("the provider does not enforce the quota that it reports")
    require(
        isinstance(instance.error, QuotaExceeded | NoCapacity),
        f"it failed with {instance.error!r}: make its `error` a QuotaExceeded",
    )


def side_resources(harness: Harness) -> None:
    """Side resources: those that are listed are tagged, made once, and can be deleted twice."""
    if not harness.policy.has_resources:
        raise Skipped("the driver lists no side resources")
    if not _check_label(harness):
        raise Skipped(f"the label {harness.label} makes no side resources")


def other_labels_work(harness: Harness) -> str:
    """Labels: each other label becomes ready with its tags and side resources, and is removed."""
    tried = []
    for label in harness.labels[1:]:
        with harness.using(label):
            try:
                most_at_once(harness)
                _check_label(harness)
            except Skipped as cause:
                harness.untried.append(f"Bugs in the label {label}, because {cause}.")
                continue
            except Breach as breach:
                raise Breach(f"with the label {label}, {breach}") from None
            except DriverError as error:
                if isinstance(error, NoCapacity):
                    raise
                raise Breach(f"with the label {label}, {describe(error)}") from None
        tried.append(label)
    if not tried:
        raise Skipped("there is no other label that the kit may launch")
    return f"tried {', '.join(tried)}"


def _check_label(harness: Harness) -> bool:
    """Launch an instance and check its side resources. Return False if it has none."""
    spec, instance, made, untagged = _launch_and_compare(harness)
    require_tags(instance, spec)
    if untagged:
        # Another user may have created the untagged resource, so try once more.
        harness.clean_up()
        spec, instance, made, untagged = _launch_and_compare(harness)
    for resource in untagged:
        raise Breach(
            f"the {resource.kind} {resource.id} appeared with the launch and lacks its tags, so "
            "it will leak: put `spec.tags` on it in the call that creates it"
        )
    if not made:
        return False
    harness.call("prepare", harness.launcher.prepare, spec)
    harness.call("finish", harness.launcher.finish, spec, instance)
    require(
        len(again := harness.resources()) == len(made),
        f"repeating prepare and finish turned {len(made)} side resources into {len(again)}: "
        "look for each by its tags before making it",
    )
    harness.clean_up()
    for resource in made:
        gone = f"a {resource.kind} that has gone"
        harness.call_on_missing(gone, "delete_resource", harness.deleter.delete_resource, resource)
    return True


def zones_are_heeded(harness: Harness) -> None:
    """Zones: an instance goes to the zone that its spec names, so an unknown zone is refused."""
    if not harness.zones:
        raise Skipped("the provider has no zones")
    if harness.inventory:
        raise Skipped("an instance is in the zone of the host that Nodeyard chooses")
    try:
        instance_id = harness.launch(replace(harness.spec(), zone="nodeyard-no-such-zone"))
    except Refusal:
        return
    require(
        settled(harness, instance_id).state is not State.RUNNING,
        "an instance runs although its zone does not exist: pass `spec.zone` to the provider",
    )


def console_is_text(harness: Harness) -> None:
    """Console: the log of a running instance is text."""
    read = _optional(harness, "console")
    text = read(ready(harness))
    require(isinstance(text, str), f"console returned a {type(text).__name__}: decode it to text")


def credential_expires(harness: Harness) -> None:
    """Credential: it expires at about the requested time, and listings do not reveal it."""
    make = _optional(harness, "credential")
    instance = ready(harness)
    made = make(instance, 3600.0)
    require(isinstance(made, Credential), f"credential returned a {type(made).__name__}")
    require(
        0 < made.expires_at - harness.clock.time() < 2 * 3600,
        "a credential for an hour does not expire within the next two: pass `lifetime` to the "
        "provider, and give `expires_at` in seconds since the epoch",
    )
    link = harness.listed(instance.id).connection
    require(
        not link or made.content not in link.details.values(),
        "the credential is in the instance's connection, which is stored and shown: leave it out",
    )


def _optional(harness: Harness, method: str) -> Callable[..., Any]:
    if not overrides(type(harness.launcher), NodeLauncher, method):
        raise Skipped(f"the driver has no `{method}`")
    return partial(if_supported, harness, method)


def if_supported(harness: Harness, method: str, *arguments: object) -> Any:
    """Call a launcher's method, and skip the case if the label does not support it."""
    try:
        return harness.call(method, getattr(harness.launcher, method), *arguments)
    except Unsupported as error:
        raise Skipped(str(error)) from None


def _launch_and_compare(
    harness: Harness,
) -> tuple[LaunchSpec, Instance, list[Resource], list[Resource]]:
    """Launch an instance. Return it with the new side resources: its own, and untagged ones."""
    before, spec = {each.id for each in harness.all_resources()}, harness.spec()
    instance = ready(harness, spec)
    if harness.policy.has_resources:
        harness.clock.sleep(harness.policy.listing_lag)
    new = [each for each in harness.all_resources() if each.id not in before]
    made = [each for each in new if Owner.of(each.tags) == Owner.of(spec.tags)]
    return spec, instance, made, [each for each in new if not Owner.of(each.tags)]


def _quota(harness: Harness) -> QuotaSupport:
    if harness.quota is None:
        raise Skipped("the driver has no QuotaSupport")
    return harness.quota


CASES = (
    quota_is_readable,
    quota_counts_others,
    quota_refusal_is_typed,
    side_resources,
    other_labels_work,
    zones_are_heeded,
    console_is_text,
    credential_expires,
)
