"""Cases for the calls that every driver supports. Each case's docstring states its contract."""

import re
import secrets
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from nodeyard.sdk import DriverError, Holder, Instance, LaunchSpec, NotFound, Owner, Refusal
from nodeyard.sdk.errors import DefaultKeysRefused
from nodeyard.sdk.ownership import LABEL_TAG, NODE_TAG
from nodeyard.testing.conformance.capacity import most_at_once
from nodeyard.testing.conformance.driver_calls import describe
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.instances import destroy, probe, ready, started
from nodeyard.testing.conformance.outcomes import Breach, Skipped, require
from nodeyard.util import limits

_LONGEST_NAME = 40
_SHORT_DEADLINE = 0.05


def listing_works(harness: Harness) -> None:
    """The provider can be listed, and has capacity for a node."""
    harness.listing()
    try:
        if harness.chosen_label:
            most_at_once(harness)
    except Skipped as cause:
        raise Breach(
            f"{cause}: free some capacity, or check what `limits`, `cost` and `demand` return"
        ) from None


def launched_is_listed(harness: Harness) -> None:
    """A launched instance is listed, under the id that launch returned, within the listing lag."""
    spec = harness.spec()
    instance = started(harness, spec)
    twins = [
        each.id for each in harness.listing().values() if Owner.of(each.tags) == Owner.of(spec.tags)
    ]
    require(
        set(twins) <= {instance.id},
        f"one launch made the instances {', '.join(twins)}: send the request once, with no retry, "
        "and return the id that its answer gives",
    )


def tags_survive(harness: Harness) -> None:
    """An instance is listed with all the tags that it was launched with."""
    spec = harness.spec()
    require_tags(started(harness, spec), spec)


def becomes_ready(harness: Harness) -> None:
    """An instance reaches the running state, and passes the probe."""
    instance = ready(harness)
    if harness.settings.ready_check != "none":
        again = probe(harness, instance)
        require(
            again is True or isinstance(again, DefaultKeysRefused),
            f"a second probe of a ready instance gave {again!r}, so warm nodes would be replaced: "
            "make probe safe to repeat",
        )
    holder = Holder(tenant="default", lease=f"l-{harness.installation}-1", nodes=1)
    for _ in range(2):
        harness.call("assign", harness.launcher.assign, instance, holder)


def listings_are_complete(harness: Harness) -> str:
    """Repeated listings show all of the instances that the kit has at once."""
    ids = {started(harness).id for _ in range(most_at_once(harness, 2))}
    for _ in range(3):
        shown = ids - set(harness.missing(ids))
        require(
            shown == ids,
            f"a listing showed {len(shown)} of {len(ids)} instances: follow every page, and raise "
            "rather than return a part, since a missing instance is treated as deleted",
        )
    return f"tried with {len(ids)} instances"


def others_are_listed(harness: Harness) -> None:
    """Another installation's instances are listed too, with their own tags."""
    spec = harness.spec(installation=f"{harness.installation}x")
    require_tags(started(harness, spec), spec)


def outlives_the_driver(harness: Harness) -> None:
    """A new driver object, as after a restart, finds the same instances."""
    instance = ready(harness)
    adapter = harness.new_adapter()

    def own_listing() -> dict[str, Instance]:
        seen = harness.call("list_instances", adapter.launcher.observe, harness.installation)
        return {each.id: each for each in seen.ours}

    with closing(adapter.driver):
        missing = harness.missing([instance.id], own_listing)
    require(
        not missing,
        "a new driver object does not list the instance, or not with its tags: keep nothing in "
        "memory that cannot be read back from the provider",
    )


def delete_is_exact(harness: Harness) -> None:
    """A delete removes the given instance, and none of the kit's others."""
    instances = [started(harness) for _ in range(min(most_at_once(harness, 2), 3))]
    # Delete the middle one first, to catch a driver that deletes the oldest or the newest.
    while instances:
        target = instances.pop(len(instances) // 2)

        harness.delete(target)

        def look(target: Instance = target) -> bool:
            current = harness.listing().get(target.id)
            for other in harness.missing([each.id for each in instances]):
                raise Breach(
                    f"deleting {target.id} took {other} away: delete by `instance.id` alone, "
                    "never by name, label or position"
                )
            if current:
                harness.delete(current)
            return current is None

        harness.until(look, harness.policy.delete_timeout, f"{target.id} was not gone after delete")


def delete_twice(harness: Harness) -> None:
    """Deleting an instance twice is harmless, both during its deletion and after it."""
    instance = started(harness)
    harness.delete(instance)
    _require_harmless(harness, instance, "a second delete")
    destroy(harness, instance)
    _require_harmless(harness, instance, "deleting an instance that has gone")


def delete_unknown(harness: Harness) -> None:
    """Deleting an instance that never existed is harmless, and spares the kit's own."""
    bystander = started(harness)
    unknown = replace(
        bystander, id=unknown_id_like(bystander.id), tags=harness.spec(placed=False).tags
    )
    _require_harmless(harness, unknown, "deleting an unknown instance")
    require(
        not harness.missing([bystander.id]),
        f"deleting an unknown id took {bystander.id} away: delete by `instance.id` alone",
    )


def ids_are_not_reused(harness: Harness) -> None:
    """The next instance does not get the id of one that has just gone."""
    first = started(harness)
    destroy(harness, first)
    harness.clean_up()
    require(
        harness.launch(harness.spec()) != first.id,
        f"the id {first.id} was given again, so a late delete would hit the wrong instance: "
        "make `spec.name` a part of the id",
    )


def longest_names(harness: Harness) -> None:
    """The longest name and the longest tags are accepted, and the tags are listed unchanged."""
    spec = harness.spec()
    tags = {
        NODE_TAG: spec.tags[NODE_TAG].ljust(limits.NAME_LENGTH, "9"),
        LABEL_TAG: "Label.with_all-kinds".ljust(limits.NAME_LENGTH, "Z"),
    }
    spec = replace(spec, name=spec.name.ljust(_LONGEST_NAME, "9"), tags={**spec.tags, **tags})
    require_tags(started(harness, spec), spec)


def concurrent_calls(harness: Harness) -> None:
    """Launches, listings and deletes work from a few threads at once."""
    specs = [harness.spec() for _ in range(most_at_once(harness, 2))]
    harness.require_budget(len(specs))

    def launch_or_list(spec: LaunchSpec | None) -> str:
        return harness.launch(spec) if spec else str(len(harness.listing()))

    ids = harness.together(launch_or_list, [*specs, None, None])[: len(specs)]
    require(
        len(set(ids)) == len(ids),
        f"launches at the same moment returned the same id ({', '.join(ids)}): guard shared state "
        "with a lock",
    )
    instances = [harness.listed(instance_id) for instance_id in ids]
    for instance, spec in zip(instances, specs, strict=True):
        require_tags(instance, spec)
    harness.together(partial(destroy, harness), instances)


def errors_are_typed(harness: Harness) -> None:
    """`classify` does not call a time-out, a reset or an unknown exception a refusal."""
    for error in (TimeoutError("timed out"), ConnectionResetError("reset"), RuntimeError("odd")):
        typed = harness.driver.classify(error)
        require(
            isinstance(typed, DriverError),
            f"classify returned {typed!r}: end it with `return super().classify(error)`",
        )
        require(
            not isinstance(typed, Refusal),
            f"classify calls a {type(error).__name__} {type(typed).__name__}, which says that "
            "nothing was done, so an instance could go uncounted: leave it to `super().classify`",
        )


def deadlines_are_kept(harness: Harness) -> None:
    """With almost no time, a listing, a probe and a delete end promptly, and hide nothing."""
    instance = started(harness)

    def hurried_listing() -> dict[str, Instance]:
        # With a deadline of 0, the time is up before the driver first checks it.
        with harness.driver.context.deadline(0):
            return {each.id: each for each in harness.launcher.list_instances()}

    with suppress(DriverError):
        require(
            not harness.missing(
                [instance.id],
                lambda: harness.call("list_instances", hurried_listing, seconds=_SHORT_DEADLINE),
            ),
            "a listing that ran out of time came back without the instance, which would be "
            "treated as deleted: let the error be raised",
        )
    harness.cleanup.note_delete(instance.id)
    for what, work in (
        ("list_instances", partial(harness.launcher.observe, harness.installation)),
        ("probe", partial(harness.launcher.probe, instance)),
        ("delete", partial(harness.deleter.delete, instance)),
    ):
        with suppress(DriverError):
            harness.call(what, work, seconds=_SHORT_DEADLINE)


def unknown_id_like(known: str) -> str:
    """Return an id that the provider could have issued, with too many random digits to exist."""
    if sum(map(str.isdigit, known)) < 9:
        return re.sub(r"\d*$", str(10**9 + secrets.randbelow(10**9)), known, count=1)
    changed = re.sub(r"\d", lambda _: secrets.choice("123456789"), known)
    return changed if changed != known else unknown_id_like(known)


def require_tags(instance: Instance, spec: LaunchSpec) -> None:
    for name, value in spec.tags.items():
        require(
            instance.tags.get(name) == value,
            f"the tag {name} was {value!r} at the launch, and is listed as "
            f"{instance.tags.get(name)!r}: store all of `spec.tags` unchanged in the call that "
            "creates the instance, and return them from list_instances",
        )


def _require_harmless(harness: Harness, instance: Instance, doing: str) -> None:
    try:
        harness.delete(instance)
    except DriverError as error:
        hint = f"return quietly, or raise {NotFound.__name__} (`classify` can do that)"
        raise Breach(f"on {doing}, {describe(error)}: {hint}") from None


ESSENTIAL = (listing_works, launched_is_listed, tags_survive)
"""If one of these fails, the kit cannot find its instances, so it launches no more."""

CASES = (
    becomes_ready,
    listings_are_complete,
    others_are_listed,
    outlives_the_driver,
    delete_is_exact,
    delete_twice,
    delete_unknown,
    ids_are_not_reused,
    longest_names,
    concurrent_calls,
    errors_are_typed,
    deadlines_are_kept,
)
