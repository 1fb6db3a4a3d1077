"""Bugs to plant in the real engine. Each takes pytest's `monkeypatch`."""

from dataclasses import replace

from nodeyard.engine import (
    allocator,
    dispatch,
    launching,
    leases,
    listing,
    operators,
    queue,
    sweep,
)
from nodeyard.engine.calls import Launch
from nodeyard.engine.hosts.fleet import Fleet
from nodeyard.engine.images import checks, uploads
from nodeyard.engine.ledger import Account, Ledger
from nodeyard.engine.stacks import drafting
from nodeyard.sdk import Survey


def holders_get_no_time_to_renew_after_an_outage(patch):
    patch.setattr(leases, "grace", lambda period: 0)


def a_pause_is_acknowledged_and_not_stored(patch):
    def record_order(state, provider, what, message):
        state.journal.note(f"provider.{what}", message, provider=provider.name)
        state.reallocate = True

    patch.setattr(operators, "_record_order", record_order)


def nodes_that_are_deleting_do_not_count(patch):
    room = Ledger.room
    patch.setattr(Ledger, "room", lambda self, *ignoring: room(self, Account.LEAVING, *ignoring))


def a_lost_launch_is_given_up_too_soon(patch):
    launched = launching.launched

    def without_the_lag(state, node, result):
        watch = state.watches[node.id]
        launched(state, node, result)
        watch.visible_after = state.now

    patch.setitem(dispatch._HANDLERS, Launch, without_the_lag)


def a_stray_is_taken_for_a_leak(patch):
    patch.setattr(sweep, "was_issued", lambda identifier, terms: True)


def one_listing_is_enough_to_lose_a_node(patch):
    missed = listing._missed

    def at_once(state, provider, node, call):
        leases.lose_node(state, node, "its instance vanished")
        missed(state, provider, node, call)

    patch.setattr(listing, "_missed", at_once)


def a_large_lease_does_not_keep_its_turn(patch):
    patch.setattr(allocator, "_reserve", lambda offer, waiter, need: {})


def priority_is_ignored(patch):
    waiter = queue.Waiter
    patch.setattr(
        queue, "Waiter", lambda lease, shape, rank, short: waiter(lease, shape, (0, rank[1]), short)
    )


def a_blocked_lease_holds_up_all_behind_it(patch):
    def freeze_all(offer, waiter, need):
        offer.reserved = dict.fromkeys(offer.provider.ledger.ceiling, 1e9)
        return {}

    patch.setattr(allocator, "_reserve", freeze_all)


def a_pending_lease_never_times_out(patch):
    patch.setattr(leases, "time_out", lambda state, lease: None)


def a_host_is_not_booked_for_warm_nodes(patch):
    book = Fleet.book

    def but_not_for_spares(self, key, booking, account="LASTING"):
        book(self, key, None if account == "SPARE" else booking, account)

    patch.setattr(Fleet, "book", but_not_for_spares)


def the_solver_is_not_told_of_groups(patch):
    compose = drafting.compose
    patch.setattr(drafting, "compose", lambda *a, **k: replace(compose(*a, **k), groups=[]))


def a_busy_host_seems_empty(patch):
    patch.setattr(Survey, "workloads_on", lambda self, host: [])


def a_version_serves_before_a_node_has_booted_it(patch):
    def unchecked(state, upload, label):
        uploads.put_in_service(state, upload, "it is uploaded")

    patch.setattr(checks, "_ask_for_a_node", unchecked)


def the_sweep_never_halts(patch):
    patch.setattr(sweep, "UNUSUAL_LEAKS", 10**6)
