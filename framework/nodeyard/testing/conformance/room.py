"""How many instances the bench may have: by the quota, the hosts, the config and the user."""

from functools import partial

from nodeyard.sdk import Amounts, lowest, scale, shortfall, subtract
from nodeyard.sdk.quota import ONE_INSTANCE
from nodeyard.testing.conformance.bench import Bench
from nodeyard.testing.conformance.verdicts import Skipped, require


def most_at_once(bench: Bench, least: int = 1) -> int:
    """Return how many instances the bench may have at once. Skips if fewer than `least`."""
    free, cost = free_quota(bench)
    most = bench.placer().room(bench.most_instances) if bench.inventory else bench.most_instances
    allowed = (count for count in range(most, 0, -1) if may_have(bench, count, cost))
    fitting = (count for count in allowed if not shortfall(scale(cost, count), free))
    if (count := next(fitting, 0)) < least:
        raise Skipped(f"it needs room for {least} of {bench.label}, and there is room for {count}")
    return count


def may_have(bench: Bench, count: int, cost: Amounts) -> bool:
    """Say whether the config and the user allow that many, whatever the quota."""
    limits = lowest(bench.settings.limits, bench.backend.config.label_limits[bench.label])
    return count <= bench.most_instances and not shortfall(scale(cost, count), limits)


def free_quota(bench: Bench) -> tuple[dict[str, float], Amounts]:
    """Return what others leave of the provider's quota, and what the label costs."""
    if bench.quota is None:
        return {}, ONE_INSTANCE
    bench.quota.invalidate()
    seen = bench.observe()
    quota = bench.call("reading the quota", partial(bench.quota.snapshot, seen))
    require(bench.label in quota.costs, f"cost failed: {quota.unpriced.get(bench.label)}")
    return subtract(quota.limits, quota.foreign), quota.costs[bench.label]
