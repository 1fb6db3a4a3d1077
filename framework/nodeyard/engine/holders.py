"""Naming who holds what a lease is short of, as far as a caller may know."""

from collections import defaultdict
from collections.abc import Iterable

from nodeyard.engine.callers import Caller
from nodeyard.engine.ledger import WHOLE, Key
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.model.records import Node, NodeState
from nodeyard.text import listed
from nodeyard.units import format_amount

_Shares = list[tuple[str, float]]


class Holders:
    """Each answer takes a look at every node, so it is kept. Use one for one look at the state."""

    def __init__(self, state: State, caller: Caller) -> None:
        self.caller = caller
        self._state = state
        self._told: dict[object, str] = {}

    def in_tenant(self, tenant: str, resource: str) -> str:
        if (question := (tenant, resource)) not in self._told:
            own = (node for node in self._state.nodes.values() if node.tenant == tenant)
            counted = (node for node in own if node.state is not NodeState.DELETING)
            self._told[question] = _named(self._shares(counted, resource), resource)
        return self._told[question]

    def on_provider(self, provider: Provider, key: Key, *, with_foreign: bool) -> str:
        if (question := (provider.name, key, with_foreign)) in self._told:
            return self._told[question]
        scope, resource = key
        counted = (node for node in provider.nodes.values() if scope in (WHOLE, node.label))
        shares = self._shares(counted, resource)
        if leaked := provider.ledger.leaked.get(key):
            shares.insert(0, ("leaked instances", leaked))
        # A driver that raises alarms counts what is out of order as foreign use.
        others = "other users of the provider" + ", or out of order" * bool(provider.driver_alarms)
        if with_foreign and (foreign := provider.quota.foreign.get(resource)):
            shares.insert(0, (others, foreign))
        return self._told.setdefault(question, _named(shares, resource))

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


def _named(shares: _Shares, resource: str) -> str:
    names = (f"{name} ({format_amount(resource, amount)})" for name, amount in shares)
    return listed(names) or "nobody"
