"""Stacks and clusters. Of a large one, only so many members or hosts are sent, troubled first."""

from functools import partial

from nodeyard.api import clusterviews, stackviews
from nodeyard.api.page.filters import Filters, Json
from nodeyard.engine.stacks import members
from nodeyard.engine.stacks.members import MemberState, StackState
from nodeyard.engine.stacks.stack import Stack
from nodeyard.engine.state import State

_CARDS = 6
_MEMBERS = 120
_HOSTS = 50
_CLUSTER_STATES = ("ready", "changing", "degraded")


def _found_members(state: State, stack: Stack, filters: Filters) -> list[str]:
    def host(member: str) -> str | None:
        lease = stack.lease_of(member)
        node = members.node_of(state, lease)
        return (lease and members.host_of(lease)) or (node.host if node else None)

    names = stack.record.members
    if not filters.words:
        return list(names)
    return [name for name in names if filters.finds(stack.name, name, host(name))]


def _stack_card(state: State, filters: Filters, stack: Stack) -> Json:
    record, names = stack.record, _found_members(state, stack, filters)
    if len(names) > _MEMBERS:
        names.sort(key=lambda name: members.standing(state, stack, name)[0] is MemberState.READY)
    drawn = [stackviews.Member.of(state, stack, name) for name in names[:_MEMBERS]]
    provider, troubles = state.providers.get(record.provider), {}
    if provider and filters.caller.sees_all:
        hosts = {each.host for each in drawn if each.host in provider.fleet.hosts}
        troubles = {
            host: why for host in hosts if host and (why := provider.fleet.why_closed(host))
        }
    return {
        "name": stack.name,
        "provider": record.provider,
        "tenant": record.tenant,
        "state": members.condition(state, stack),
        "reason": "; ".join(stack.troubles) or None,
        "size": len(record.members),
        "matching": len(names),
        "members": [
            each.model_dump(exclude={"node", "allocation"}) | {"node": each.node and each.node.id}
            for each in drawn
        ],
        "host_troubles": troubles,
    }


def stacks(state: State, filters: Filters) -> Json:
    found = [
        stack
        for stack in filters.of_tenant(state.stacks.values(), lambda stack: stack.record.tenant)
        if filters.provider in (None, stack.record.provider)
        and (not filters.words or _found_members(state, stack, filters))
    ]
    found.sort(key=lambda stack: stack.name)
    condition, card = partial(members.condition, state), partial(_stack_card, state, filters)
    return filters.one_page_by_state(found, StackState, condition, card, _CARDS)


def _cluster_card(cluster: clusterviews.Cluster, filters: Filters) -> Json:
    hosts = [
        host
        for host in cluster.hosts
        if filters.finds(cluster.name, host.name, host.node, host.state, *host.addresses)
    ]
    hosts.sort(key=lambda host: host.state in ("serving", "foreign"))
    return cluster.model_dump(exclude={"hosts"}) | {
        "state": "degraded" if cluster.reason else "changing" if cluster.changing else "ready",
        "matching": len(hosts),
        "hosts": hosts[:_HOSTS],
    }


def clusters(state: State, filters: Filters) -> Json:
    seen = state.clusters.values() if filters.caller.sees_all else ()
    cards = (_cluster_card(clusterviews.Cluster.of(state, each), filters) for each in seen)
    found = (card for card in cards if card["matching"] or filters.finds(card["name"]))
    return filters.one_page_by_state(
        found, _CLUSTER_STATES, lambda card: card["state"], lambda card: card, _CARDS
    )
