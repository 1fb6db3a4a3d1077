"""Cases that every driver must pass, one call at a time. Each docstring is the contract."""

import re
import secrets
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from nodeyard import limits
from nodeyard.sdk import DriverError, Instance, LaunchSpec, NotFound, Owner, Refusal
from nodeyard.sdk.ownership import LABEL_TAG, NODE_TAG
from nodeyard.testing.conformance.bench import Bench
from nodeyard.testing.conformance.calling import describe
from nodeyard.testing.conformance.instances import destroy, ready, started
from nodeyard.testing.conformance.room import most_at_once
from nodeyard.testing.conformance.verdicts import Breach, Skipped, require

_LONGEST_NAME = 40
_SHORT_DEADLINE = 0.05


def listing_works(bench: Bench) -> None:
    """The provider can be listed, and has room for a node."""
    bench.listing()
    try:
        if bench.chosen_label:
            most_at_once(bench)
    except Skipped as cause:
        raise Breach(
            f"{cause}: make room, or check what `limits`, `cost` and `demand` return"
        ) from None


def launched_is_listed(bench: Bench) -> None:
    """A launched instance is listed, under the id that launch returned, within the listing lag."""
    spec = bench.spec()
    instance = started(bench, spec)
    twins = [
        each.id for each in bench.listing().values() if Owner.of(each.tags) == Owner.of(spec.tags)
    ]
    require(
        set(twins) <= {instance.id},
        f"one launch made the instances {', '.join(twins)}: send the request once, with no retry, "
        "and return the id that its answer gives",
    )


def tags_survive(bench: Bench) -> None:
    """An instance is listed with all the tags that it was launched with."""
    spec = bench.spec()
    _require_tags(started(bench, spec), spec)


def becomes_ready(bench: Bench) -> None:
    """An instance comes to be running, and passes the probe."""
    ready(bench)


def listings_are_complete(bench: Bench) -> None:
    """Every listing shows every instance."""
    ids = {started(bench).id for _ in range(most_at_once(bench, 2))}
    for _ in range(3):
        shown = ids - set(bench.missing(ids))
        require(
            shown == ids,
            f"a listing showed {len(shown)} of {len(ids)} instances: follow every page, and raise "
            "rather than return a part, since what is left out is taken for gone",
        )


def others_are_listed(bench: Bench) -> None:
    """Another installation's instances are listed too, with their own tags."""
    spec = bench.spec(installation=f"{bench.installation}x")
    _require_tags(started(bench, spec), spec)


def outlives_the_driver(bench: Bench) -> None:
    """A driver that is made anew, as after a restart, finds the same instances."""
    instance = ready(bench)
    backend = bench.new_backend()

    def own_listing() -> dict[str, Instance]:
        seen = bench.call("list_instances", partial(backend.launcher.observe, bench.installation))
        return {each.id: each for each in seen.ours}

    with closing(backend.driver):
        missing = bench.missing([instance.id], own_listing)
    require(
        not missing,
        "a new driver object does not list the instance, or not with its tags: keep nothing in "
        "memory that the provider cannot tell again",
    )


def delete_is_exact(bench: Bench) -> None:
    """A delete removes that very instance, and no other."""
    instances = [started(bench) for _ in range(min(most_at_once(bench, 2), 3))]
    # From the middle first, which is neither the oldest nor the newest.
    while instances:
        target = instances.pop(len(instances) // 2)

        bench.delete(target)

        def look(target: Instance = target) -> bool:
            current = bench.listing().get(target.id)
            for other in bench.missing([each.id for each in instances]):
                raise Breach(
                    f"deleting {target.id} took {other} away: delete by `instance.id` alone, "
                    "never by name, label or position"
                )
            if current:
                bench.delete(current)
            return current is None

        bench.until(look, bench.policy.delete_timeout, f"{target.id} was not gone after delete")


def delete_twice(bench: Bench) -> None:
    """Deleting an instance twice is fine, while it is going and after it has gone."""
    instance = started(bench)
    bench.delete(instance)
    _require_harmless(bench, instance, "a second delete")
    destroy(bench, instance)
    _require_harmless(bench, instance, "deleting an instance that has gone")


def delete_unknown(bench: Bench) -> None:
    """Deleting an instance that never existed is fine, and harms no other."""
    bystander = started(bench)
    unknown = replace(
        bystander, id=unknown_id_like(bystander.id), tags=bench.spec(placed=False).tags
    )
    _require_harmless(bench, unknown, "deleting an unknown instance")
    require(
        not bench.missing([bystander.id]),
        f"deleting an unknown id took {bystander.id} away: delete by `instance.id` alone",
    )


def ids_are_not_reused(bench: Bench) -> None:
    """A new instance does not get the id of one that has gone."""
    first = started(bench)
    destroy(bench, first)
    bench.tidy()
    require(
        bench.launch(bench.spec()) != first.id,
        f"the id {first.id} was given again, so a late delete would hit the wrong instance: "
        "make `spec.name` a part of the id",
    )


def longest_names(bench: Bench) -> None:
    """The longest name and the longest tags are taken, and come back whole."""
    spec = bench.spec()
    tags = {
        NODE_TAG: spec.tags[NODE_TAG].ljust(limits.NAME_LENGTH, "9"),
        LABEL_TAG: "Label.with_all-kinds".ljust(limits.NAME_LENGTH, "Z"),
    }
    spec = replace(spec, name=spec.name.ljust(_LONGEST_NAME, "9"), tags={**spec.tags, **tags})
    _require_tags(started(bench, spec), spec)


def concurrent_calls(bench: Bench) -> None:
    """Launches, listings and deletes can be made from several threads at once."""
    specs = [bench.spec() for _ in range(most_at_once(bench, 2))]

    def launch_or_list(spec: LaunchSpec | None) -> str:
        return bench.launch(spec) if spec else str(len(bench.listing()))

    ids = bench.together(launch_or_list, [*specs, None, None])[: len(specs)]
    require(
        len(set(ids)) == len(ids),
        f"launches at the same moment returned the same id ({', '.join(ids)}): guard shared state "
        "with a lock",
    )
    instances = [bench.listed(instance_id) for instance_id in ids]
    for instance, spec in zip(instances, specs, strict=True):
        _require_tags(instance, spec)
    bench.together(partial(destroy, bench), instances)


def errors_are_typed(bench: Bench) -> None:
    """An error that leaves the outcome unknown is never called a refusal."""
    for error in (TimeoutError("timed out"), ConnectionResetError("reset"), RuntimeError("odd")):
        typed = bench.driver.classify(error)
        require(
            isinstance(typed, DriverError),
            f"classify returned {typed!r}: end it with `return super().classify(error)`",
        )
        require(
            not isinstance(typed, Refusal),
            f"classify calls a {type(error).__name__} {type(typed).__name__}, which says that "
            "nothing was done, so an instance could go uncounted: leave it to `super().classify`",
        )


def deadlines_are_kept(bench: Bench) -> None:
    """A call that runs out of time ends at its deadline, and a listing then raises."""
    instance = started(bench)

    def hurried_listing() -> dict[str, Instance]:
        # The deadline has passed before the driver's first look at it.
        with bench.driver.context.deadline(0):
            return {each.id: each for each in bench.launcher.list_instances()}

    with suppress(DriverError):
        require(
            not bench.missing(
                [instance.id],
                lambda: bench.call("list_instances", hurried_listing, _SHORT_DEADLINE),
            ),
            "a listing that ran out of time came back without the instance, which would be taken "
            "for gone: let the error be raised",
        )
    for what, work in (
        ("list_instances", partial(bench.launcher.observe, bench.installation)),
        ("probe", partial(bench.launcher.probe, instance)),
        ("delete", partial(bench.deleter.delete, instance)),
    ):
        with suppress(DriverError):
            bench.call(what, work, _SHORT_DEADLINE)


def unknown_id_like(known: str) -> str:
    """Return an id that the provider could have issued, with too many random digits to exist."""
    if sum(map(str.isdigit, known)) < 9:
        return re.sub(r"\d*$", str(10**9 + secrets.randbelow(10**9)), known, count=1)
    changed = re.sub(r"\d", lambda _: secrets.choice("123456789"), known)
    return changed if changed != known else unknown_id_like(known)


def _require_tags(instance: Instance, spec: LaunchSpec) -> None:
    for name, value in spec.tags.items():
        require(
            instance.tags.get(name) == value,
            f"the tag {name} was {value!r} at the launch, and is listed as "
            f"{instance.tags.get(name)!r}: store all of `spec.tags` unchanged in the call that "
            "creates the instance, and return them from list_instances",
        )


def _require_harmless(bench: Bench, instance: Instance, doing: str) -> None:
    try:
        bench.delete(instance)
    except DriverError as error:
        cure = f"return quietly, or raise {NotFound.__name__} (`classify` can do that)"
        raise Breach(f"on {doing}, {describe(error)}: {cure}") from None


ESSENTIAL = (listing_works, launched_is_listed, tags_survive)
"""Without these the kit could not find what it made, so it makes no more."""

CASES = (
    *ESSENTIAL,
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
