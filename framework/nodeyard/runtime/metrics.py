"""What `/metrics` shows."""

import collections
import math
import time
from collections.abc import Callable, Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from nodeyard.engine.explain.quota_usage import usage_of
from nodeyard.engine.state import State
from nodeyard.engine.state.ledger import WHOLE
from nodeyard.model.records import Event, LeaseState, NodeState
from nodeyard.model.runner_records import RunnerState

_BUCKETS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 20, 40, 60, 120, 300, 600, 1800)


class Metrics:
    def __init__(self, state: Callable[[], State]) -> None:
        self._registry = registry = CollectorRegistry()
        registry.register(_Gauges(state))
        self._launch_seconds = Histogram(
            "nodeyard_launch_seconds",
            "Time from a node's first call until it is ready.",
            ["provider", "label"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._launch_failures = Counter(
            "nodeyard_launch_failures",
            "Launches that failed or were refused.",
            ["provider", "label", "kind"],
            registry=registry,
        )
        self._wait_seconds = Histogram(
            "nodeyard_lease_wait_seconds",
            "Time from asking for a lease until it is active, by warm or cold start.",
            ["label", "start"],
            buckets=(*_BUCKETS, 3600),
            registry=registry,
        )
        self._events = Counter("nodeyard_events", "Events.", ["kind"], registry=registry)
        self._counter_of = cache(self._events.labels)

    def record(self, event: Event) -> None:
        self._counter_of(event.kind).inc()
        if event.kind == "node.launch-failed":
            self._launch_failures.labels(event.provider, event.label, event.details["error"]).inc()
        elif event.kind == "node.ready" and "seconds" in event.details:
            seconds = float(event.details["seconds"])
            self._launch_seconds.labels(event.provider, event.label).observe(seconds)
        elif event.kind == "lease.active":
            histogram = self._wait_seconds.labels(event.label or "", event.details["start"])
            histogram.observe(float(event.details["seconds"]))

    def render(self) -> bytes:
        return generate_latest(self._registry)


class _Gauges(Collector):
    def __init__(self, state: Callable[[], State]) -> None:
        self._state = state

    def collect(self) -> Iterator[Metric]:
        state = self._state()
        yield _gauge(
            "queue_depth", "Leases that are waiting for capacity.", value=len(state.queue.waiters)
        )
        now = time.time()
        oldest = min((each.lease.created_at for each in state.queue.waiters.values()), default=now)
        wait = max(now - oldest, 0)
        yield _gauge("longest_wait_seconds", "The age of the oldest waiting lease.", value=wait)

        alarms = _gauge("alarms", "Alarms that are raised.", "code")
        for code, count in collections.Counter(code for code, _ in state.journal.alarms).items():
            alarms.add_metric([code], count)
        yield alarms

        leases = _gauge("leases", "Leases, including those that ended in the last day.", "state")
        for lease_state in LeaseState:
            leases.add_metric([lease_state], state.lease_counts[lease_state])
        yield leases

        nodes = _gauge("nodes", "Nodes.", "provider", "label", "state")
        up = _gauge("provider_up", "Whether a provider takes launches.", "provider")
        states = _gauge("provider_state", "1 for a provider's current state.", "provider", "state")
        limit = _gauge("quota_limit", "Limits.", "provider", "resource", "source")
        used = _gauge("quota_used", "Use of the limits.", "provider", "resource", "by")
        for name, provider in state.providers.items():
            for label in {*provider.policy.labels, *provider.spares}:
                for node_state in NodeState:
                    count = provider.counts[label, node_state]
                    nodes.add_metric([name, label, node_state], count)
            condition, _ = provider.condition()
            up.add_metric([name], condition == "ok")
            states.add_metric([name, condition], 1)
            for resource, usage in usage_of(provider, WHOLE).items():
                for source, amount in (("config", usage.limit), ("provider", usage.provider_limit)):
                    if amount is not None:
                        limit.add_metric([name, resource, source], amount)
                for by in ("ours", "leaked", "foreign"):
                    used.add_metric([name, resource, by], getattr(usage, by))
        yield from (nodes, up, states, limit, used)
        yield from _runner_gauges(state)
        yield from _usage(state)


def _usage(state: State) -> Iterator[Metric]:
    sizes = _gauge("warm_pool_size", "How many warm nodes a label should have now.", "label")
    for label, pool in state.pools.sizes.items():
        sizes.add_metric([label], pool.size)
    names = ["provider", "label", "phase"]
    seconds = CounterMetricFamily("nodeyard_node_seconds", "Nodes' running time.", labels=names)
    cost = CounterMetricFamily("nodeyard_cost", "That time at the nodes' prices.", labels=names)
    for key, counter in state.usage.counters.items():
        for family, amount in zip((seconds, cost), counter.at(state.now), strict=True):
            family.add_metric(key, amount)
    yield from (sizes, seconds, cost)


def _runner_gauges(state: State) -> Iterator[Metric]:
    demand = _gauge("runner_demand", "Jobs that wait for a runner pool or run in it.", "pool")
    up = _gauge("runner_pool_up", "Whether a runner pool can read its forge.", "pool")
    runners = _gauge("runners", "Runners.", "pool", "state")
    pools = state.runners.pools.values()
    for pool in (each for each in pools if not each.is_draining):
        up.add_metric([pool.name], pool.demand is not None)
        demand.add_metric([pool.name], math.nan if pool.demand is None else pool.demand)
    # A pool that has moved has the same name as the one that is draining.
    counts = collections.Counter(
        (pool.name, runner.state) for pool in pools for runner in pool.runners.values()
    )
    for name in dict.fromkeys(pool.name for pool in pools):
        for runner_state in RunnerState:
            runners.add_metric([name, runner_state], counts[name, runner_state])
    yield from (demand, up, runners)


def _gauge(name: str, text: str, *labels: str, value: float | None = None) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"nodeyard_{name}", text, value=value, labels=labels or None)
