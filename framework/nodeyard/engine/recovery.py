"""Building the state from what the store holds."""

import math
from collections.abc import Collection, Iterable
from typing import TypeVar, cast

from nodeyard import limits
from nodeyard.engine import configuring, dispatch, holds, launching, leases, nodes, restores
from nodeyard.engine.calls import Call, Launch
from nodeyard.engine.clusters import setup
from nodeyard.engine.errors import Refused
from nodeyard.engine.images import review
from nodeyard.engine.policy import Policy
from nodeyard.engine.stacks import members
from nodeyard.engine.state import State
from nodeyard.model.codec import Stored, key_for
from nodeyard.model.ids import serial_of
from nodeyard.model.records import (
    ClusterRecord,
    Event,
    HostRecord,
    ImageRecord,
    Installation,
    Lease,
    LeaseState,
    Node,
    NodeState,
    Progress,
    ProviderRecord,
    Record,
    StackRecord,
    Term,
    Token,
    Upload,
    Version,
    WorkerRecord,
)
from nodeyard.text import printable

R = TypeVar("R", bound=Record)


def recover(
    stored: Stored, policy: Policy, *, nonce: str, now: float, wall: float, calls: Collection[Call]
) -> State:
    """Return the state of a new term, named by the random `nonce`.

    `calls` are the launches that an earlier term of this process left running.
    """
    installation = next(iter(_all(stored, Installation)), None)
    if installation is None and (stored.records or stored.unreadable):
        # With a new id, all that we own would look like someone else's, and leak.
        raise Refused("damaged-store", "the store is damaged: its installation id is unreadable")
    terms = {term.id: term for term in _all(stored, Term)}
    last = max((term.last for term in terms.values()), default=0)
    state = State(
        policy,
        installation.id if installation else nonce,
        Term(id=nonce, first=last + 1, last=last),
    )
    state.now, state.journal.wall, state.terms = now, wall, terms
    state.journal.history.extend(sorted(_all(stored, Event), key=lambda event: event.id))
    if installation is None:
        state.journal.save(Installation(id=state.installation))

    tokens = sorted(_all(stored, Token), key=lambda token: token.serial)
    state.tokens = {token.digest: token for token in tokens}
    _note_unreadable(state, stored)
    _index(state, stored)
    members.recover(state, _all(stored, StackRecord))
    setup.recover(state, _all(stored, ClusterRecord), _all(stored, WorkerRecord))
    review.recover(state, _all(stored, ImageRecord), _all(stored, Version), _all(stored, Upload))
    for call in calls:
        state.last_call = max(state.last_call, call.number)
    for node in state.nodes.values():
        _resume_node(state, node)
    restores.begin_start(state)
    # A launch that hangs, and whose instance was adopted meanwhile, has no more to say.
    unanswered = [
        call
        for call in calls
        if isinstance(call, Launch)
        and (sent := state.nodes.get(call.owner.node))
        and sent.progress is Progress.SENT
    ]
    for call in unanswered:
        state.watches[call.owner.node].visible_after = math.inf
    configuring.apply(state, policy)
    for call in unanswered:
        dispatch.track(state, call)
    for node in state.nodes.values():
        _set_deadline(state, node)
    for lease in state.leases.values():
        _resume_lease(state, lease)
    review.resume(state)
    _drop_old_terms(state)
    return state


def _all(stored: Stored, kind: type[R]) -> Iterable[R]:
    return cast(list[R], stored.records.get(kind, []))


def _drop_old_terms(state: State) -> None:
    """What a dropped term left would be a stray and no leak, which is the safe side."""
    old = sorted(state.terms.values(), key=lambda term: term.last)[: -limits.TERMS_KEPT]
    if not old:
        return
    groups = (each for provider in state.providers.values() for each in provider.groups)
    ids = (*state.nodes, *state.spared, *state.uploads, *state.unreadable, *groups)
    in_use = {part for each in ids for part in each.split("-")[1:2]}
    for term in old:
        if term.id not in in_use:
            del state.terms[term.id]
            state.journal.drop(term)


def _note_unreadable(state: State, stored: Stored) -> None:
    state.unreadable = dict(stored.unreadable)
    for key, cause in stored.unreadable.items():
        name = key.partition("/")[2]
        if key == key_for(ProviderRecord, name):
            # It may have been paused or suspended.
            paused = f"its record could not be read; resume it if all is well ({cause})"
            configuring.add_provider(state, ProviderRecord(id=name, paused=paused))
            del state.unreadable[key]
            continue
        message = f"the record {printable(key)} cannot be read, and is left alone: {cause}"
        state.journal.alarm("unreadable-record", key, message)


def _index(state: State, stored: Stored) -> None:
    for record in _all(stored, ProviderRecord):
        configuring.add_provider(state, record)
    for host in _all(stored, HostRecord):
        if host.provider not in state.providers:
            configuring.add_provider(state, ProviderRecord(id=host.provider))
        state.providers[host.provider].fleet.records[host.name] = host
    for lease in sorted(_all(stored, Lease), key=lambda lease: serial_of(lease.id)):
        leases.index(state, lease)
    for node in sorted(_all(stored, Node), key=lambda node: serial_of(node.id)):
        if node.provider not in state.providers:
            configuring.add_provider(state, ProviderRecord(id=node.provider))
        state.index_node(node)


def _resume_node(state: State, node: Node) -> None:
    if node.ready_at is not None:
        age = max(state.journal.wall - node.ready_at, 0.0)
        state.watches[node.id].ready_since = state.now - age


def _set_deadline(state: State, node: Node) -> None:
    orphaned = node.lease is not None and state.open_lease(node) is None
    if node.state is NodeState.DELETING:
        nodes.watch_deletion(state, node)
    elif node.hold:
        left = min(node.hold.expires_at - state.journal.wall, node.hold.duration)
        state.after(left, nodes.deadline(node), holds.end_hold, node)
    elif orphaned and node.state is NodeState.IN_USE:
        message = f"node {node.id} is in use by lease {node.lease}, which is unknown; delete it"
        state.journal.alarm("unknown-lease", node.id, message, **nodes.about(node))
    elif orphaned:
        state.after(0, nodes.deadline(node), nodes.delete, node, "its lease is unknown")
    elif node.state is NodeState.LAUNCHING:
        if not node.progress.is_sent:
            nodes.await_turn(state, node)
        else:
            launching.start_deadline(state, node)


def _resume_lease(state: State, lease: Lease) -> None:
    """Set the deadline. Only the wall clock is there to go by, so its word is kept in bounds."""
    wall, slot = state.journal.wall, leases.deadline(lease)
    if lease.closed_at is not None:
        left = min(lease.closed_at - wall, 0.0) + leases.KEPT_SECONDS
        state.after(left, slot, leases.forget, lease)
    elif lease.ends_with_server:
        reason = "its holder hosted the server, and ended with it"
        leases.close(state, lease, LeaseState.EXPIRED, reason)
    elif lease.state is LeaseState.PENDING:
        left = min(lease.created_at - wall, 0.0) + lease.queue_timeout
        state.after(max(left, leases.grace(lease.queue_timeout)), slot, leases.time_out, lease)
    else:
        left = min((lease.expires_at or wall) - wall, lease.ttl)
        leases.expire_in(state, lease, max(left, leases.grace(lease.ttl)))
        if end := lease.end:
            left = min(end.expires_at - wall, end.duration)
            leases.end_in(state, lease, end, max(left, leases.grace(end.duration)))
