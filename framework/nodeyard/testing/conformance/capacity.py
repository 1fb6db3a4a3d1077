"""Works out how many instances a case may launch, given the quota, the hosts and the config."""

from nodeyard.sdk import Amounts, lowest, scale, shortfall, subtract
from nodeyard.sdk.quota import ONE_INSTANCE
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.outcomes import Skipped, require


def most_at_once(harness: Harness, least: int = 1) -> int:
    """Return how many instances may exist at once. Skip the case if it is under `least`."""
    free, cost = free_quota(harness)
    most = int(min(harness.most_instances, harness.zones_for(harness.label).room))
    if harness.inventory:
        most = harness.placer().capacity(most)
    allowed = (count for count in range(most, 0, -1) if is_allowed(harness, count, cost))
    fitting = (count for count in allowed if not shortfall(scale(cost, count), free))
    if (count := next(fitting, 0)) < least:
        raise Skipped(f"it needs capacity for {least} of {harness.label}, but only {count} fit")
    return count


def is_allowed(harness: Harness, count: int, cost: Amounts) -> bool:
    """Say whether the config's limits and the kit's `instances` setting allow that many."""
    limits = lowest(harness.settings.limits, harness.adapter.config.label_limits[harness.label])
    return count <= harness.most_instances and not shortfall(scale(cost, count), limits)


def free_quota(harness: Harness) -> tuple[dict[str, float], Amounts]:
    """Return the quota that other users leave free, and the cost of one node of the label."""
    if harness.quota is None:
        return {}, ONE_INSTANCE
    harness.quota.invalidate()
    quota = harness.call("reading the quota", harness.quota.snapshot, harness.observe())
    require(harness.label in quota.costs, f"cost failed: {quota.unpriced.get(harness.label)}")
    return subtract(quota.limits, quota.foreign), quota.costs[harness.label]
