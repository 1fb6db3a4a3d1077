"""Precautions for a store that was restored from a backup, and so is out of date.

Since the backup, leases may have been renewed, unused nodes leased, and tokens revoked. The runtime
usually detects a restore, but sometimes only a listing reveals it. So after every start, unused
nodes are neither leased nor deleted until the providers have been listed.
"""

from nodeyard.engine.auth import tokens
from nodeyard.engine.leases import leases
from nodeyard.engine.nodes import holds, nodes
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import Observation
from nodeyard.engine.state.provider import Provider
from nodeyard.model.ids import serial_of
from nodeyard.model.records import Lease, LeaseState, Node, NodeState, Progress
from nodeyard.util.text import listed, plural

_HOLD_SECONDS = 86_400.0
_START_SECONDS = 10.0
_START = ("start", "")


def begin_start(state: State) -> None:
    state.starting = any(node.state.is_unused for node in state.nodes.values())
    if state.starting:
        state.after(_START_SECONDS, _START, end_of_start)


def end_of_start(state: State) -> None:
    """End the start-up wait once every provider has answered or the time is up."""
    if not state.starting:
        return
    unlisted = any(each.configured and not each.listed for each in state.providers.values())
    if not unlisted or state.timers.when(_START) is None:
        state.starting = False
        state.dirty.mark_allocation()
        state.dirty.mark_leases(node.lease for node in state.nodes.values())
        for provider in state.providers.values():
            nodes.review_unused(state, provider)


def distrust(state: State) -> None:
    """Stop all that would delete a node on the evidence of a restored store alone."""
    message = "the store comes from a backup, and may be behind what has happened since"
    state.journal.note("store.restored", message)
    _hold_unused_nodes(state)
    _stop_deadlines(state, managed=True)
    tokens.disable_all(state)


def confirm(state: State, grace: float) -> None:
    """Start the stopped deadlines again, each with at least `grace` seconds left."""
    confirmed, held = unconfirmed(state)
    for lease in confirmed:
        # The ttl itself grows, or else a restart would cut the time that was promised.
        lease.ttl = max(lease.ttl, grace)
        leases.confirm(state, lease)
        leases.resume_end(state, lease, grace)
        leases.expire_in(state, lease, lease.ttl)
    for node in held:
        assert node.hold
        holds.set_aside(state, node, node.hold.reason, grace, node.hold.tenant)
    state.hooks.unfrozen(state)
    if confirmed or held:
        counts = f"{plural(len(confirmed), 'lease')} and {plural(len(held), 'hold')}"
        state.journal.note("store.confirmed", f"an operator confirmed {counts}")


def unconfirmed(state: State) -> tuple[list[Lease], list[Node]]:
    ids = sorted((*state.unconfirmed_leases, *state.unconfirmed_managed), key=serial_of)
    held = sorted(state.unconfirmed_holds, key=serial_of)
    return [state.leases[each] for each in ids], [state.nodes[each] for each in held]


def raise_alarm(state: State) -> None:
    count = len(state.unconfirmed_leases) + len(state.unconfirmed_managed)
    message = None
    if count or state.unconfirmed_holds:
        frozen = ", and stacks and clusters stay as they are" * bool(state.unconfirmed_managed)
        message = (
            f"the store may be behind, so {plural(count, 'lease')} and "
            f"{plural(len(state.unconfirmed_holds), 'hold')} do not expire{frozen}; find out who "
            "uses their nodes, then run `nodeyard store confirm`"
        )
    state.journal.alarm("restored", "", message)


def look_for_unsent(state: State, provider: Provider, seen: Observation) -> None:
    """Suspend the provider if it lists an instance that, by the store, was never launched."""
    launched = [
        node
        for node in map(provider.nodes.get, provider.changing & seen.ours.keys())
        if node
        and node.state is NodeState.LAUNCHING
        and not node.progress.is_sent
        and state.is_inherited(node)
        and seen.ours[node.id].instances
    ]
    for node in launched:
        node.progress = Progress.SENT
    if launched:
        names = listed(sorted(node.id for node in launched))
        suspend(state, provider, f"instances of nodes that this store never launched ({names})")


def suspend(state: State, provider: Provider, finding: str) -> None:
    record = provider.record
    # The whole store is out of date, so this covers the other providers' nodes too.
    _hold_unused_nodes(state)
    if not record.suspended:
        record.suspended = (
            f"it has {finding}, as after restoring a backup; check who uses its instances, "
            f"then run `nodeyard provider resume {provider.name}`"
        )
        state.journal.save(record)
        state.journal.note("provider.suspended", record.suspended, provider=provider.name)
        _stop_deadlines(state, managed=False)


def _hold_unused_nodes(state: State) -> None:
    for node in list(state.nodes.values()):
        if node.state.is_unused and state.is_inherited(node) and node.progress.is_sent:
            reason = "it may have been leased after this store's backup was made"
            if node.booking and (lease := state.open_lease(node)) and lease.site:
                # The held node keeps its place on the host, so the member needs a new plan.
                state.dirty.mark_to_fail(lease.id, f"its node {node.id} is held, since {reason}")
            holds.set_aside(state, node, reason, _HOLD_SECONDS)
            holds.stop_deadline(state, node)


def _stop_deadlines(state: State, *, managed: bool) -> None:
    """Keep old leases and holds from expiring. `managed` also freezes stacks and clusters."""
    for lease in state.leases.values():
        is_handed_over = lease.closed_at is None and lease.state is not LeaseState.PENDING
        is_inherited = serial_of(lease.id) < state.term.first and not lease.ends_with_server
        is_concerned = not lease.kind.is_managed or (managed and lease.kind.is_long_term)
        if is_handed_over and is_inherited and is_concerned:
            leases.stop_deadlines(state, lease)
    for node in state.nodes.values():
        if node.hold and state.is_inherited(node):
            holds.stop_deadline(state, node)
