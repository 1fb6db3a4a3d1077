"""Bugs to plant in the real engine. Each takes pytest's `monkeypatch`."""

from dataclasses import replace

from nodeyard.engine.control import admin, configuration, dispatch, features
from nodeyard.engine.images import uploads, verification
from nodeyard.engine.jobs import access, jobs, retention
from nodeyard.engine.leases import bounds, grants, launch, leases
from nodeyard.engine.nodes import nodes, notices, rechecks
from nodeyard.engine.pool_sizes import auto_ready
from nodeyard.engine.reconcile import instances, orphans, renamed_providers, restore_guard
from nodeyard.engine.runners import removal, scaling
from nodeyard.engine.scheduler import allocator, fair_share
from nodeyard.engine.stacks import drafts
from nodeyard.engine.state import lease_queue
from nodeyard.engine.state.calls import Launch
from nodeyard.engine.state.history import History
from nodeyard.engine.state.hooks import Handler, Hook
from nodeyard.engine.state.hosts import ProviderHosts
from nodeyard.engine.state.journal import Journal
from nodeyard.engine.state.ledger import Account, Ledger
from nodeyard.engine.usage import meters
from nodeyard.model.usage_records import UsageEntry
from nodeyard.sdk import State, Survey
from nodeyard.store import provenance
from nodeyard.store.provenance import Trust
from nodeyard.util import limits


def holders_get_no_time_to_renew_after_an_outage(patch):
    patch.setattr(leases, "grace", lambda period: 0)


def a_pause_is_acknowledged_and_not_stored(patch):
    def record_order(state, provider, what, message):
        state.journal.note(f"provider.{what}", message, provider=provider.name)
        state.dirty.mark_allocation()

    patch.setattr(admin, "_record_command", record_order)


def nodes_that_are_deleting_do_not_count(patch):
    room = Ledger.available
    patch.setattr(
        Ledger, "available", lambda self, *ignoring: room(self, Account.LEAVING, *ignoring)
    )


def a_lost_launch_is_given_up_too_soon(patch):
    launched = launch.launched

    def without_the_lag(state, node, result):
        watch = state.statuses[node.id]
        launched(state, node, result)
        watch.visible_after = state.now

    handler = Handler(dispatch._for_node(without_the_lag), dispatch._node_of)
    patch.setitem(dispatch._HANDLERS, Launch, handler)


def a_stray_is_taken_for_a_leak(patch):
    patch.setattr(orphans, "was_issued", lambda identifier, terms: True)


def one_listing_is_enough_to_lose_a_node(patch):
    missed = instances._missed

    def at_once(state, provider, node, call):
        leases.lose_node(state, node, "its instance vanished")
        missed(state, provider, node, call)

    patch.setattr(instances, "_missed", at_once)


def a_large_lease_does_not_keep_its_turn(patch):
    patch.setattr(allocator, "_reserve", lambda offer, waiter, need: {})


def priority_is_ignored(patch):
    waiter = lease_queue.Waiter
    patch.setattr(
        lease_queue,
        "Waiter",
        lambda lease, shape, rank, *rest: waiter(lease, shape, (0, rank[1]), *rest),
    )


def a_blocked_lease_holds_up_all_behind_it(patch):
    def freeze_all(offer, waiter, need):
        offer.claims.reserved = dict.fromkeys(offer.provider.ledger.ceiling, 1e9)
        return {}

    patch.setattr(allocator, "_reserve", freeze_all)


def tenants_are_served_by_arrival(patch):
    patch.setattr(fair_share.FairShare, "standing", lambda self, tenant: (0.0, 0.0))


def all_tenants_share_one_history(patch):
    def drop_the_oldest(history, tenant):
        while history._size > limits.EVENTS_KEPT:
            history._size -= 1
            yield min(filter(None, history._events.values()), key=lambda own: own[0].id).popleft()

    patch.setattr(History, "make_room", drop_the_oldest)


def ended_leases_are_all_kept(patch):
    patch.setattr(bounds, "has_too_many_ended", lambda state, tenant: False)


def a_pending_lease_never_times_out(patch):
    patch.setattr(leases, "time_out", lambda state, lease: None)


def the_key_of_an_ended_job_is_forgotten(patch):
    keep = retention.keep

    def without_its_key(state, job):
        keep(state, job)
        state.jobs.by_key.pop((job.node, job.key), None)

    patch.setattr(retention, "keep", without_its_key)


def a_stopped_command_that_says_0_has_succeeded(patch):
    exited = jobs.exited

    def by_its_status(state, job, status, *, was_stopped, log=None):
        exited(state, job, status, was_stopped=was_stopped and status != 0, log=log)

    patch.setattr(jobs, "exited", by_its_status)


def a_jobs_client_gets_no_time_after_a_stall(patch):
    patch.setattr(jobs, "extend_after_stall", lambda state, job: None)


def a_job_outlives_its_lease(patch):
    patch.setattr(jobs, "review", lambda state, job: None)


def a_detached_job_does_not_keep_its_lease(patch):
    patch.setattr(features, "HOOKS", replace(features.HOOKS, keeps_lease=Hook()))


def a_job_trusts_a_restored_store(patch):
    patch.setattr(access, "may_be_stale", lambda state, job: False)


def a_warm_node_is_handed_over_unchecked(patch):
    patch.setattr(rechecks, "needed_for", lambda state, own: [])


def a_driver_is_told_only_of_leases_with_keys(patch):
    is_needed = grants.is_needed
    patch.setattr(
        grants,
        "is_needed",
        lambda state, lease, node: lease.request.ssh_keys and is_needed(state, lease, node),
    )


def a_host_is_not_booked_for_warm_nodes(patch):
    book = ProviderHosts.book

    def but_not_for_spares(self, key, booking, account="LONG_TERM"):
        book(self, key, None if account == "SPARE" else booking, account)

    patch.setattr(ProviderHosts, "book", but_not_for_spares)


def the_solver_is_not_told_of_groups(patch):
    compose = drafts.compose
    patch.setattr(drafts, "compose", lambda *a, **k: replace(compose(*a, **k), groups=[]))


def a_busy_host_seems_empty(patch):
    patch.setattr(Survey, "workloads_on", lambda self, host: [])


def a_version_serves_before_a_node_has_booted_it(patch):
    def unchecked(state, upload, label):
        uploads.put_in_service(state, upload, "it is uploaded")

    patch.setattr(verification, "_request_test_node", unchecked)


def the_sweep_never_halts(patch):
    patch.setattr(orphans, "UNUSUAL_LEAKS", 10**6)


def a_stopped_machine_is_taken_for_a_failed_one(patch):
    patch.setattr(instances, "_DOWN", (State.UNKNOWN,))


def a_lease_that_has_lost_a_node_cannot_be_renewed(patch):
    patch.setattr(leases, "_has_machines", lambda state, lease: False)


def an_imported_store_is_trusted(patch):
    patch.setattr(restore_guard, "distrust", lambda state: None)


def a_copy_is_taken_for_the_real_store(patch):
    assess = provenance.assess

    def trusting(store, directory):
        stamp = assess(store, directory)
        return replace(stamp, trust=Trust.CURRENT) if stamp.trust is Trust.COPY else stamp

    patch.setattr(provenance, "assess", trusting)


def what_a_renamed_provider_left_is_ignored(patch):
    patch.setattr(renamed_providers, "take_in", lambda *_: None)


def a_new_config_is_believed_at_once(patch):
    patch.setattr(configuration, "begin_grace", lambda state: None)


def a_lease_reserves_what_waiting_cannot_bring(patch):
    room = Ledger.available

    def as_if_all_came_back(self, *ignoring):
        return room(self, *ignoring, *[Account.LONG_TERM] * (Account.TAKEN in ignoring))

    patch.setattr(Ledger, "available", as_if_all_came_back)


def a_fallback_is_booked_at_the_cost_of_the_best_variant(patch):
    book = nodes.book

    def book_cheaply(state, provider, label, variant, *rest):
        return book(
            state, provider, label, replace(variant, cost=provider.quota.costs[label]), *rest
        )

    patch.setattr(nodes, "book", book_cheaply)


def notices_are_ignored(patch):
    patch.setattr(notices, "update", lambda *_: None)


def the_forge_alone_says_whether_a_runner_is_busy(patch):
    patch.setattr(removal, "_is_all_known", lambda *_: True)


def a_runners_node_is_released_before_its_removal(patch):
    patch.setattr(removal, "_can_have_no_build", lambda *_: True)
    patch.setattr(removal, "_CHECK_SECONDS", 0)


def runners_that_are_leaving_do_not_count(patch):
    patch.setattr(scaling, "places_taken", lambda state, pool: 0)


def packed_usage_stays_among_the_entries(patch):
    drop = Journal.drop
    patch.setattr(Journal, "drop", lambda self, it: isinstance(it, UsageEntry) or drop(self, it))


def a_restart_starts_the_meters_again(patch):
    patch.setattr(meters, "_LONGEST_GAP", 0)


def a_pool_that_sizes_itself_has_no_max(patch):
    size_for = auto_ready.size_for
    patch.setattr(auto_ready, "size_for", lambda a, auto, b: size_for(a, replace(auto, max=99), 9))
