"""Says how many machines the kit will make, before it makes any."""

from contextlib import suppress

from nodeyard.config.plugins import capabilities
from nodeyard.sdk import DriverError
from nodeyard.testing.conformance import delete_faults, launch_faults
from nodeyard.testing.conformance.capacity import free_quota, is_allowed
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.outcomes import Breach, Skipped
from nodeyard.util.text import plural


def announce(harness: Harness) -> str:
    """Limit the harness to the number of machines that the cases need, and return a notice."""
    if not harness.labels:
        harness.most_machines = 0
        return "it will make no machine"
    at_once = harness.most_instances
    with suppress(Breach, Skipped, DriverError):  # the first case reports these
        # Only the config's limits count, because free capacity can grow during the run.
        cost = free_quota(harness)[1]
        at_once = next((n for n in range(at_once, 0, -1) if is_allowed(harness, n, cost)), 0)
    harness.most_machines = total = _most_machines(harness, at_once)
    return f"it will make at most {plural(total, 'machine')}, and keep up to {at_once:,} at a time"


def _most_machines(harness: Harness, at_once: int) -> int:
    labels, has = len(harness.labels), capabilities(type(harness.driver))
    few = min(at_once, 3)
    single_calls = 11 + few + 2 * at_once
    commands, sequences, requests = 5, 4, labels + 3
    faults = labels + launch_faults.MOST_TRIAL_MACHINES + few + delete_faults.MOST_MACHINES
    return sum(
        (
            single_calls + commands + sequences + requests + labels - 1,
            faults if harness.relay else 0,
            at_once + 2 if harness.quota else 0,
            2 if "zones" in has else 0,  # a case starts again when a zone turns out to be full
            2 if harness.policy.has_resources else 0,
            5 if harness.inventory else 1 + 2 * bool(harness.launcher.group_types),
            len({"console", "credential"}.intersection(has)),
        )
    )
