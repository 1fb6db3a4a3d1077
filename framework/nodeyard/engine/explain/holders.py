"""Lists who is using the capacity that a lease needs, as far as the caller may see."""

from collections import defaultdict
from collections.abc import Iterable

from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.ledger import WHOLE, Key
from nodeyard.engine.state.provider import Provider
from nodeyard.model.records import Node, NodeState
from nodeyard.util.text import listed
from nodeyard.util.units import format_amount

_Shares = list[tuple[str, float]]


class Holders:
    """Caches its answers, since each scans all nodes. Discard it once the state has changed."""

    def __init__(self, state: State, caller: Caller) -> None:
        self.caller = caller
        self._state = state
        self._cache: dict[object, str] = {}

    def in_tenant(self, tenant: str, resource: str) -> str:
        if (cache_key := (tenant, resource)) not in self._cache:
            own = (node for node in self._state.nodes.values() if node.tenant == tenant)
            counted = (node for node in own if node.state is not NodeState.DELETING)
            shares = self._shares(counted, resource)
            providers = self._state.providers.values()
            if extra := sum(each.surcharges.get(tenant, {}).get(resource, 0) for each in providers):
                shares.insert(0, ("its stacks' `resources` and exclusive hosts", extra))
            self._cache[cache_key] = _format_shares(shares, resource)
        return self._cache[cache_key]

    def on_provider(self, provider: Provider, key: Key, *, with_foreign: bool) -> str:
        if (cache_key := (provider.name, key, with_foreign)) in self._cache:
            return self._cache[cache_key]
        scope, resource = key
        counted = (node for node in provider.nodes.values() if scope in (WHOLE, node.label))
        shares = self._shares(counted, resource)
        if leaked := provider.ledger.leaked.get(key):
            shares.insert(0, ("leaked instances", leaked))
        # A driver that raises alarms reports broken capacity as used by others.
        others = "other users of the provider" + ", or out of order" * bool(provider.driver_alarms)
        if with_foreign and (foreign := provider.quota.foreign.get(resource)):
            shares.insert(0, (others, foreign))
        return self._cache.setdefault(cache_key, _format_shares(shares, resource))

    def _shares(self, nodes: Iterable[Node], resource: str) -> _Shares:
        held: defaultdict[str, float] = defaultdict(float)
        for node in nodes:
            held[self._holder(node)] += node.cost.get(resource, 0)
        return sorted((item for item in held.items() if item[1]), key=lambda item: -item[1])

    def _holder(self, node: Node) -> str:
        if node.state is NodeState.DELETING:
            return "nodes being deleted"
        if node.state.is_unused and node.lease is None:
            return "warm nodes"
        if not self.caller.sees(node.tenant):
            return "other tenants"
        return f"held node {node.id}" if node.state is NodeState.HELD else f"lease {node.lease}"


def _format_shares(shares: _Shares, resource: str) -> str:
    names = (f"{name} ({format_amount(resource, amount)})" for name, amount in shares)
    return listed(names) or "nobody"
