"""Names the kinds of bug that a run could not have seen."""

from collections.abc import Iterable

from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.runner import Result

# What a case looks for. If it is skipped, the summary says so.
_LOOKS_FOR = {
    "creations_are_tagged": "Tags that a second request sets, and unlisted volumes or ports",
    "listing_survives_faults": "An error that becomes an empty or partial listing",
    "stopped_is_listed": "Stopped instances that listings leave out",
    "pages_are_followed": "A listing of the first page only, if a page holds all of the kit's",
    "launch_survives_faults": "A launch that leaks, doubles or reports a false refusal on a fault",
    "delete_survives_faults": "A delete that hides an error",
}


def blind_spots(harness: Harness, results: Iterable[Result]) -> list[str]:
    if not harness.labels:
        return ["Anything about launches, because the provider has no label."]
    by_cause: dict[str | None, list[str]] = {}
    for each in results:
        if each.outcome == "skipped" and each.name in _LOOKS_FOR:
            by_cause.setdefault(each.detail, []).append(_LOOKS_FOR[each.name])
    spots = [f"{kind}: {cause}." for cause, kinds in by_cause.items() for kind in kinds]
    if harness.relay:
        spots.append("What other calls, such as finish and delete_resource, do on a fault.")
    else:
        spots.append("A 5xx or a 429 that is hidden or wrongly reported: it needs --intercept.")
    labels = harness.adapter.config.labels
    if others := [label for label in labels if label not in harness.labels]:
        spots.append(f"Bugs in labels that it did not launch: {', '.join(others)}.")
    spots += dict.fromkeys(harness.untried)
    spots.append("What the cloud makes unasked and the driver does not list, such as a boot disk.")
    return [harness.factory.redact(each) for each in spots]
