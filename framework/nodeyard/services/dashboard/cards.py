"""The cards of stacks and clusters. A large one is cut short, and shows its problems first."""

from functools import partial
from itertools import islice

from nodeyard.engine.stacks import members
from nodeyard.engine.stacks.members import MemberState, StackState
from nodeyard.engine.state import State
from nodeyard.engine.state.stacks import Stack
from nodeyard.services.clusters import cluster_view
from nodeyard.services.dashboard.filters import Filters, Json
from nodeyard.services.stacks import member_view, stack_summary
from nodeyard.wire.clusters import Cluster
from nodeyard.wire.stacks import Member

_CARDS = 6
_MEMBERS = 120
_WARNINGS = 5
_HOSTS = 50
_CLUSTER_STATES = ("ready", "changing", "degraded")


def _matching_members(state: State, stack: Stack, filters: Filters) -> list[str]:
    def host(member: str) -> str | None:
        lease = stack.lease_of(member)
        node = members.node_of(state, lease)
        return (lease and members.host_of(lease)) or (node.host if node else None)

    names = stack.record.members
    if not filters.words:
        return list(names)
    return [name for name in names if filters.matches(stack.name, name, host(name))]


def _member_chip(member: Member) -> Json:
    node = member.node
    return member.model_dump(exclude={"node", "allocation"}) | {
        "node": node and node.id,
        "is_held": bool(node and node.hold),
    }


def _stack_card(state: State, filters: Filters, stack: Stack) -> Json:
    record, names = stack.record, _matching_members(state, stack, filters)
    standings = {name: members.standing(state, stack, name) for name in record.members}
    amiss = {
        name: reason
        for name, (condition, reason) in standings.items()
        if reason and condition in (MemberState.READY, MemberState.FAILING)
    }
    if len(names) > _MEMBERS:
        names.sort(key=lambda name: (name not in amiss, standings[name][0] is MemberState.READY))
    drawn = [member_view(state, stack, name) for name in names[:_MEMBERS]]
    provider, troubles = state.providers.get(record.provider), {}
    if provider and filters.caller.sees_all:
        hosts = {each.host for each in drawn if each.host in provider.hosts.by_name}
        troubles = {
            host: why for host in hosts if host and (why := provider.hosts.why_closed(host))
        }
    return stack_summary(state, stack) | {
        "size": len(record.members),
        "matching": len(names),
        "members": [_member_chip(each) for each in drawn],
        "warnings": [f"{name}: {reason}" for name, reason in islice(amiss.items(), _WARNINGS)],
        "warning_count": len(amiss),
        "host_troubles": troubles,
    }


def stacks(state: State, filters: Filters) -> Json:
    found = [
        stack
        for stack in filters.of_tenant(state.stacks.values(), lambda stack: stack.record.tenant)
        if filters.provider in ("", stack.record.provider)
        and (not filters.words or _matching_members(state, stack, filters))
    ]
    found.sort(key=lambda stack: stack.name)
    condition, card = partial(members.condition, state), partial(_stack_card, state, filters)
    return filters.one_page_by_state(found, StackState, condition, card, _CARDS)


def _cluster_card(cluster: Cluster, filters: Filters) -> Json:
    hosts = [
        host
        for host in cluster.hosts
        if filters.matches(cluster.name, host.name, host.node, host.state, *host.addresses)
    ]
    hosts.sort(key=lambda host: host.state in ("serving", "foreign"))
    return cluster.model_dump(exclude={"hosts"}) | {
        "state": "degraded" if cluster.reason else "changing" if cluster.changing else "ready",
        "matching": len(hosts),
        "hosts": hosts[:_HOSTS],
    }


def clusters(state: State, filters: Filters) -> Json:
    seen = state.clusters.values() if filters.caller.sees_all else ()
    cards = (_cluster_card(cluster_view(state, each), filters) for each in seen)
    found = (card for card in cards if card["matching"] or filters.matches(card["name"]))
    return filters.one_page_by_state(
        found, _CLUSTER_STATES, lambda card: card["state"], lambda card: card, _CARDS
    )
