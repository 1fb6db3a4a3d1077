"""One replay: the engine, the stand-ins for its providers, and the workload's clients."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from nodeyard.config.loading import Config
from nodeyard.engine.auth import permissions
from nodeyard.engine.control import batches, dispatch, recovery
from nodeyard.engine.leases import leases
from nodeyard.engine.reconcile import instances
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.calls import Observe
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.hooks import Hook
from nodeyard.engine.state.journal import Batch
from nodeyard.engine.state.policy import Policy, UsagePolicy
from nodeyard.engine.usage import reading
from nodeyard.model import codec, usage_blocks
from nodeyard.model.records import DEFAULT_TENANT, Request
from nodeyard.model.token_records import Role
from nodeyard.model.usage_records import LeasePart, LeaseUse, Payer, Use
from nodeyard.replay.agenda import Agenda
from nodeyard.replay.journal import ReplayJournal
from nodeyard.replay.provider import StandIn
from nodeyard.replay.workload import Arrival, Workload
from nodeyard.runtime.drivers.policies import engine_policy
from nodeyard.util.text import listed, plural

_OUTCOMES = {"lease.failed": "fail", "lease.expired": "be cut short"}
_NO_EXPIRY = 1e12
_ARRIVALS_IN_PROGRESS = 500


class Replay:
    """`run` it once, and then read its `uses`, `pool_sizes` and `notes`."""

    def __init__(self, config: Config, workload: Workload, boot_time: float | None) -> None:
        self._agenda, self._workload = Agenda(), workload
        self._providers = {
            name: StandIn(
                config, name, workload, boot_time, self._agenda, partial(self._list, name)
            )
            for name in config.providers
        }
        policy = self._policy(config)
        self.start = self.end = workload.arrivals[0].time
        # The warm pools are full when the first lease comes, as on a server that has been running.
        boots = (
            provider.boot_time(label)
            for name, provider in self._providers.items()
            for label in policy.providers[name].labels
        )
        self._agenda.now = now = self.start - max(boots, default=0.0) - 1
        self._state = recovery.recover(
            codec.Stored(),
            policy,
            nonce="replay",
            now=now,
            wall=now,
            calls=(),
            quarantined=(),
            is_restored=False,
            is_new_process=True,
        )
        # These hooks serve only the features that a replay does not run, and take much of its time.
        unused = ("after_leases", "settled", "next_calls", "lease_changed")
        empty: dict[str, Any] = dict.fromkeys(unused, Hook())
        self._state.hooks = replace(self._state.hooks, **empty)
        self._state.journal = self._journal = ReplayJournal()
        self.pool_sizes: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
        """For each label, each new size with its time."""
        self._arrived = 0
        self._made_calls = False
        self._open: dict[str, Arrival] = {}
        self._refused: list[Use] = []
        self._failures: Counter[str] = Counter()

    def run(self, progress: Callable[[int], None]) -> None:
        """`progress` gets the number of leases that have been asked for."""
        state, agenda, arrivals = self._state, self._agenda, self._workload.arrivals
        agenda.at(self.start, self._arrive)
        shown = 0
        while self._open or self._arrived < len(arrivals):
            batches.begin(state, agenda.now, agenda.now)
            agenda.run_due()
            self._follow(batches.settle(state))
            while self._has_more_to_do():
                self._follow(batches.settle(state))
            if self._arrived >= shown + _ARRIVALS_IN_PROGRESS:
                progress(shown := self._arrived)
            self.end = agenda.now
            # Freed quota matters at once only if something is waiting for it.
            is_short = any(pool.is_short for pool in state.pools.sizes.values())
            due = agenda.next_due(is_urgent=is_short or bool(state.queue.waiters))
            agenda.now = max(min(due, state.timers.next_due()), agenda.now)
        progress(len(arrivals))

    def uses(self) -> Iterator[Use]:
        """Read the engine's own usage history, as `nodeyard usage` does."""
        found = reading.begin(self._state, self.end, lambda _: True, 0, math.inf, in_detail=True)
        for block in found.blocks:
            yield from usage_blocks.unpack_details(self._journal.blocks[block.key])
        yield from (*found.uses, *self._refused)

    def notes(self) -> Iterator[str]:
        policy, arrivals = self._state.policy, self._workload.arrivals
        labels = sorted({label for each in arrivals for label in each.nodes})
        for provider in self._providers.values():
            yield from provider.assumptions(labels)
        tenants = {each.tenant for each in arrivals if policy.omits_tenant(each.tenant)}
        if unlisted := sorted(
            each for each in tenants if ":" not in each and each != DEFAULT_TENANT
        ):
            yield f"no tenant's limits apply to {listed(unlisted)}, which the config does not list"
        for cause, count in self._failures.most_common(5):
            yield f"{plural(count, 'lease')} {cause}"

    def _policy(self, config: Config) -> Policy:
        """The leases of clusters, images and runners are in the workload, like any other."""
        providers = {name: provider.policy() for name, provider in self._providers.items()}
        policy = engine_policy(config.settings, providers, permanent=True)
        usage = UsagePolicy(days=int(_NO_EXPIRY), max_size=math.inf)
        return replace(policy, clusters={}, images={}, runners={}, webhooks=(), usage=usage)

    def _list(self, provider: str) -> None:
        state = self._state
        call = Observe(
            provider=provider,
            installation=state.installation,
            started=state.now,
            with_resources=False,
            refresh_quota=False,
            previous=state.providers[provider].seen,
        )
        instances.finished(state, call, self._providers[provider].listing())

    def _arrive(self) -> None:
        arrivals, policy = self._workload.arrivals, self._state.policy
        arrival, self._arrived = arrivals[self._arrived], self._arrived + 1
        if self._arrived < len(arrivals):
            self._agenda.at(arrivals[self._arrived].time, self._arrive)
        tenant, timeout = arrival.tenant, arrival.queue_timeout
        priority = policy.usual_priority(tenant) if arrival.priority is None else arrival.priority
        if is_user := tenant in policy.tenants:
            priority = max(priority, policy.tenant(tenant).best_priority)
            timeout = timeout and min(timeout, policy.longest_queue_timeout(tenant))
        request = Request(
            nodes=arrival.nodes,
            ttl=_NO_EXPIRY,
            queue_timeout=timeout,
            priority=priority,
            same_provider=arrival.same_provider,
        )
        try:
            if is_user:
                user = Caller(tenant, Role.USER, tenant)
                permissions.authorize_labels(self._state, user, list(arrival.nodes))
            lease = leases.create(self._state, tenant, request, None, restricted=is_user)
        except Refused as refusal:
            self._refuse(arrival, str(refusal))
        else:
            self._open[lease.id] = arrival

    def _refuse(self, arrival: Arrival, cause: str) -> None:
        parts = tuple(LeasePart(label=label, count=n) for label, n in arrival.nodes.items())
        payer = Payer(tenant=arrival.tenant)
        use = LeaseUse(id="", time=arrival.time, wait=0.0, parts=parts, priority=0, payer=payer)
        self._refused.append(use)
        self._failures[f"would be refused: {cause}"] += 1

    def _release(self, lease_id: str) -> None:
        if lease_id in self._open:
            leases.release(self._state, lease_id)

    def _has_more_to_do(self) -> bool:
        """Calls take no time. Their results need a batch of their own only if they start more."""
        providers = self._state.providers.values()
        is_queued = self._made_calls and any(
            p.launches or any(p.queues.values()) for p in providers
        )
        return bool(self._state.dirty or is_queued)

    def _follow(self, batch: Batch) -> None:
        agenda, self._made_calls = self._agenda, bool(batch.calls)
        for call in batch.calls:
            dispatch.finished(self._state, call, self._providers[call.provider].perform(call))
        for event in batch.events:
            if event.kind == "lease.active" and event.lease:
                agenda.after(self._open[event.lease].duration, partial(self._release, event.lease))
            else:
                self._open.pop(event.lease or "", None)
                if outcome := _OUTCOMES.get(event.kind):
                    self._failures[f"would {outcome}: {event.message}"] += 1
        for label, pool in self._state.pools.sizes.items():
            if not (sizes := self.pool_sizes[label]) or sizes[-1][1] != pool.size:
                sizes.append((agenda.now, pool.size))
