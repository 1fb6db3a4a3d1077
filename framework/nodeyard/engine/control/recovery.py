"""Rebuilds the engine's state from the store."""

import math
from collections.abc import Collection
from itertools import chain

from nodeyard.engine.auth import tokens
from nodeyard.engine.control import configuration, damaged_records, dispatch, features
from nodeyard.engine.leases import deadlines, launch, leases
from nodeyard.engine.nodes import nodes
from nodeyard.engine.reconcile import restore_guard
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import AnyCall, Launch
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.policy import Policy
from nodeyard.engine.state.quarantine import blaming
from nodeyard.model.codec import Stored, key_for
from nodeyard.model.ids import serial_of
from nodeyard.model.records import (
    Event,
    HostRecord,
    Installation,
    Lease,
    LeaseState,
    Node,
    NodeState,
    Progress,
    ProviderRecord,
    Renewal,
    Term,
)
from nodeyard.model.token_records import Token
from nodeyard.util import limits


def recover(
    stored: Stored,
    policy: Policy,
    *,
    nonce: str,
    now: float,
    wall: float,
    calls: Collection[AnyCall],
    quarantined: Collection[str],
    is_restored: bool,
    is_new_process: bool,
) -> State:
    """Return the state for a new term (one run of the engine), whose id is the random `nonce`.

    `calls` are the launches, builds and uploads that an earlier term of this process left running.
    """
    installation = next(iter(stored.all(Installation)), None)
    if installation is None and (stored.records or stored.unreadable):
        # With a new id, existing instances would look like another installation's, and leak.
        raise Refused("damaged-store", "the store is damaged: its installation id is unreadable")
    name = installation.id if installation else nonce
    state = State(policy, features.HOOKS, name, stored.all(Term), nonce, is_new_process)
    state.set_time(now, wall)
    for event in sorted(stored.all(Event), key=lambda event: event.id):
        state.journal.history.add(event)
    if installation is None:
        state.journal.save(Installation(id=state.installation))

    tokens.recover(state, stored.all(Token))
    damaged_records.note_unreadable(state, stored)
    damaged_records.quarantine(state, stored, quarantined)
    _apply_renewals(state, stored)
    _index(state, stored)
    state.hooks.recover(state, stored)
    dispatch.number_after(state, calls)
    for node in state.nodes.values():
        if node.ready_at is not None:
            state.statuses[node.id].ready_since = now - max(wall - node.ready_at, 0.0)
    restore_guard.begin_start(state)
    # Keep tracking running launches, except those whose instance a listing has already found.
    unanswered = [
        call
        for call in calls
        if isinstance(call, Launch)
        and (sent := state.nodes.get(call.owner.node))
        and sent.progress is Progress.SENT
    ]
    for call in unanswered:
        state.statuses[call.owner.node].visible_after = math.inf
    configuration.begin_grace(state)
    configuration.apply(state, policy)
    if is_restored:
        restore_guard.distrust(state)
    for call in unanswered:
        dispatch.track(state, call)
    for node in state.nodes.values():
        with blaming(node):
            _set_deadline(state, node)
    for lease in state.leases.values():
        with blaming(lease):
            if is_new_process and lease.ends_with_server and lease.closed_at is None:
                reason = (
                    "the `nodeyard run` that held it has ended, along with its temporary server"
                )
                leases.close(state, lease, LeaseState.EXPIRED, reason)
            else:
                deadlines.resume_lease(state, lease)
    deadlines.extend_for_removed_tenants(state, configuration.GRACE_SECONDS)
    for resumed in chain(*state.hooks.resume(state, calls)):
        dispatch.track(state, resumed)
    for provider in state.providers.values():
        if state.is_quarantined(ProviderRecord, provider.name):
            provider.fault = "because of a bug, the server leaves it alone until it is restarted"
    _drop_old_terms(state)
    return state


def _drop_old_terms(state: State) -> None:
    """Drop old terms. Their leftovers then count as strays, which are never deleted unasked."""
    old = sorted(state.terms.values(), key=lambda term: term.last)[: -limits.TERMS_KEPT]
    if not old:
        return
    groups = (each for provider in state.providers.values() for each in provider.groups)
    ids = (*state.nodes, *state.lost_node_ids, *state.uploads, *state.unreadable, *groups)
    in_use = {part for each in ids for part in each.split("-")[1:2]}
    for term in old:
        if term.id not in in_use:
            state.drop_term(term)


def _apply_renewals(state: State, stored: Stored) -> None:
    by_id = {lease.id: lease for lease in stored.all(Lease)}
    for renewal in stored.all(Renewal):
        if lease := by_id.get(renewal.id):
            lease.ttl, lease.expires_at = renewal.ttl, renewal.expires_at
            state.journal.renewals.add(lease.id)
        elif key_for(Lease, renewal.id) not in state.unreadable:
            state.journal.drop(renewal)


def _index(state: State, stored: Stored) -> None:
    for record in stored.all(ProviderRecord):
        configuration.add_provider(state, record)
    for host in stored.all(HostRecord):
        if host.provider not in state.providers:
            configuration.add_provider(state, ProviderRecord(id=host.provider))
        state.providers[host.provider].hosts.records[host.name] = host
    for lease in sorted(stored.all(Lease), key=lambda lease: serial_of(lease.id)):
        with blaming(lease):
            state.add_lease(lease)
    for node in sorted(stored.all(Node), key=lambda node: serial_of(node.id)):
        if node.provider not in state.providers:
            configuration.add_provider(state, ProviderRecord(id=node.provider))
        with blaming(node):
            state.index_node(node)


def _set_deadline(state: State, node: Node) -> None:
    orphaned = node.lease is not None and state.open_lease(node) is None
    if node.state is NodeState.DELETING:
        nodes.start_delete_deadline(state, node)
    elif node.hold:
        deadlines.resume_hold(state, node)
    elif orphaned and node.state is NodeState.IN_USE:
        message = (
            f"node {node.id} is in use by lease {node.lease}, which has no readable record; "
            f"when its holder has finished, run `nodeyard node delete {node.id}`"
        )
        state.journal.alarm("unknown-lease", node.id, message, **nodes.about(node))
    elif orphaned:
        state.after(0, nodes.deadline(node), nodes.delete, node, "its lease is unknown")
    elif node.state is NodeState.LAUNCHING and node.progress.is_sent:
        launch.start_deadline(state, node)
    elif node.state is NodeState.LAUNCHING:
        nodes.queue_launch(state, node)
