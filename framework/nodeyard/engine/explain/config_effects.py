"""Says what a new config would do to the nodes and leases that exist, without applying it."""

import copy
from collections import Counter
from collections.abc import Iterator

from nodeyard.engine.explain import runner_pools
from nodeyard.engine.leases import pending
from nodeyard.engine.scheduler import feasibility, tenant_limits
from nodeyard.engine.state import State
from nodeyard.engine.state.lease_queue import whole_shape
from nodeyard.engine.state.ledger import WHOLE
from nodeyard.engine.state.policy import Policy, ProviderPolicy, WarmPool
from nodeyard.engine.state.pool_sizes import PoolSize
from nodeyard.engine.state.provider import Provider
from nodeyard.model.records import NodeState, ProviderRecord
from nodeyard.sdk import shortfall
from nodeyard.util.text import plural
from nodeyard.util.units import format_amount

_LATER = "after five minutes"


def describe(state: State, policy: Policy) -> list[str]:
    """Return one line for each effect. It starts with what happens, such as `drain`."""
    found: list[str] = []
    for name, provider in state.providers.items():
        if name in policy.providers:
            found += _on_provider(provider, policy.providers[name])
        elif provider.in_service:
            unused = sum(node.state.is_unused for node in provider.nodes.values())
            used = sum(
                n.state in (NodeState.IN_USE, NodeState.HELD) for n in provider.nodes.values()
            )
            found.append(
                f"drain provider {name}: delete {plural(unused, 'unused node')}, and keep "
                f"{plural(used, 'node')} in use until released"
            )
    kinds = (_on_warm_pools, _on_waiting_leases, _on_tenants, _on_clusters_and_images, _on_usage)
    for effects in kinds:
        found += effects(state, policy)
    return [*found, *runner_pools.config_effects(state, policy)]


def _on_provider(provider: Provider, wanted: ProviderPolicy) -> Iterator[str]:
    outdated = Counter(
        node.label
        for node in provider.nodes.values()
        if node.state.is_unused
        and (node.label not in wanted.labels or wanted.labels[node.label].recipe != node.recipe)
    )
    for label, count in outdated.items():
        verb, why = ("replace", "has changed") if label in wanted.labels else ("delete", "is gone")
        nodes = plural(count, f"unused {label} node")
        yield f"{verb} {nodes} on {provider.name}, because the label {why}"
    used = {key[1]: n for key, n in provider.ledger.total_used().items() if key[0] == WHOLE}
    for resource in shortfall(used, wanted.limits):
        if wanted.limits[resource] != provider.policy.limits.get(resource):
            yield (
                f"launch nothing on {provider.name} while it is over its new limit on {resource}, "
                f"of which it uses {format_amount(resource, used[resource])}"
            )


def _on_warm_pools(state: State, policy: Policy) -> Iterator[str]:
    staying = [each for name, each in state.providers.items() if name in policy.providers]
    for label, pool in policy.pools.items():
        old, size = state.pools.sizes.get(label, PoolSize()), pool.min_ready_at(state.journal.wall)
        count = sum(len(each.spares.get(label, ())) for each in staying)
        surplus = count - size
        before, key = state.policy.pools.get(label, WarmPool()), "min-ready"
        if pool.schedule != before.schedule:
            key = "schedule"
            if pool.schedule:
                nodes = plural(max(p.value for p in pool.schedule.periods), f"warm {label} node")
                yield f"keep up to {nodes} in the periods of the new `schedule`"
        if auto := pool.auto_ready:
            if auto != before.auto_ready:
                nodes = plural(auto.max, f"warm {label} node")
                yield f"keep up to {nodes}, for the new `auto-ready`"
            surplus = min(surplus, 0)
        if surplus and (size != old.min_ready or (old.forecast and not auto)):
            nodes = plural(abs(surplus), f"warm {label} node")
            yield f"{'delete' if surplus > 0 else 'launch up to'} {nodes}, for the new `{key}`"


def _on_waiting_leases(state: State, policy: Policy) -> Iterator[str]:
    after, causes = _with_policy(state, policy), Counter[str]()
    for line in state.queue.lines():
        lease = line[0].lease
        tenant = tenant_limits.limited(after, lease.tenant)
        shape = whole_shape(lease.request, after.excluded_for(lease), tenant)
        never = feasibility.why_never(after, shape)
        found = (pending.why_tenant_may_not_have(after, each.lease) or never for each in line)
        causes.update(filter(None, found))
    for cause, count in causes.most_common(20):
        yield f"refuse {plural(count, 'waiting lease')} {_LATER}: {cause}"
    if rest := sum(count for _, count in causes.most_common()[20:]):
        yield f"refuse {plural(rest, 'more waiting lease')} {_LATER}, for other causes"


def _with_policy(state: State, policy: Policy) -> State:
    """Return a state with the new limits and labels, which is good for checks of feasibility."""
    providers = {}
    for name, wanted in policy.providers.items():
        providers[name] = new = Provider(ProviderRecord(id=name), wanted)
        if (old := state.providers.get(name)) and old.policy.revision == wanted.revision:
            new.quota, new.quota_known, new.hosts = old.quota, old.quota_known, old.hosts
        new.ledger.set_limits(wanted, new.quota)
    after = copy.copy(state)
    after.policy, after.providers = policy, providers
    return after


def _on_tenants(state: State, policy: Policy) -> Iterator[str]:
    if state.policy.tenants and not policy.tenants:
        yield "lift the limits and rules of every tenant, because the config lists no tenants"
    named = {*state.policy.tenants, *(each.tenant for each in state.tokens.values() if each.tenant)}
    for tenant in sorted(named):
        if policy.omits_tenant(tenant) and not state.policy.omits_tenant(tenant):
            own = state.leases_of[tenant].by_id.values()
            count = sum(each.restricted and each.state == "active" for each in own)
            yield (
                f"refuse new leases and renewals from the users of tenant {tenant}, and let "
                f"{plural(count, 'active lease')} expire"
            )


def _on_usage(state: State, policy: Policy) -> Iterator[str]:
    days = {day for tenant in state.usage.tenants.values() for day in tenant.index.days}
    if (
        policy.usage.days < state.policy.usage.days
        and (old := len(days) - policy.usage.days - 1) > 0
    ):
        yield f"delete the oldest {plural(old, 'day')} of the usage history, within a day"


def _on_clusters_and_images(state: State, policy: Policy) -> Iterator[str]:
    for name in state.policy.clusters:
        if name not in policy.clusters and (cluster := state.clusters.get(name)):
            workers = plural(len(cluster.workers), "worker")
            yield f"remove the {workers} of cluster {name} {_LATER}, each once it is idle"
    for name, image in state.policy.images.items():
        kept = policy.images[name].providers if name in policy.images else ()
        for provider in (each for each in image.providers if each not in kept):
            uploads = (each for each in state.uploads.values() if each.provider == provider)
            if count := sum(each.image == name for each in uploads):
                yield f"delete {plural(count, 'version')} of image {name} from {provider} {_LATER}"
