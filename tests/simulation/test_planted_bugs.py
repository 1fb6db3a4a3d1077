"""The simulator can fail: each bug, planted in the real engine, is caught by the right check."""

from functools import partial
from itertools import islice

import pytest

from tests.simulation import bugs
from tests.simulation.runner import CHECKS, run
from tests.simulation.world import World

# Each with the check that must catch it, and what a seed needs to have a chance.
BUGS = {
    bugs.holders_get_no_time_to_renew_after_an_outage: ("promise 1", {"crashes"}),
    bugs.a_pause_is_acknowledged_and_not_stored: ("promise 2", set()),
    bugs.nodes_that_are_deleting_do_not_count: ("promise 3", set()),
    bugs.a_lost_launch_is_given_up_too_soon: ("promise 4", {"late-listings", "launch-error"}),
    bugs.a_stray_is_taken_for_a_leak: ("promise 5", {"restores"}),
    bugs.one_listing_is_enough_to_lose_a_node: ("promise 5", {"partial-listing"}),
    bugs.the_sweep_never_halts: ("promise 5", {"leaks", "no-capacity", "leases"}),
    bugs.a_large_lease_does_not_keep_its_turn: ("promise 6", set()),
    bugs.priority_is_ignored: ("promise 6", set()),
    bugs.a_blocked_lease_holds_up_all_behind_it: ("promise 6", {"leases"}),
    bugs.a_lease_reserves_what_waiting_cannot_bring: ("promise 6", {"stacks", "leases"}),
    bugs.a_pending_lease_never_times_out: ("promise 7", {"leases"}),
    bugs.the_key_of_an_ended_job_is_forgotten: ("promise 8", {"jobs"}),
    bugs.a_stopped_command_that_says_0_has_succeeded: ("promise 8", {"jobs"}),
    bugs.a_jobs_client_gets_no_time_after_a_stall: ("promise 8", {"jobs", "stalls"}),
    bugs.a_job_outlives_its_lease: ("promise 8", {"jobs"}),
    bugs.a_detached_job_does_not_keep_its_lease: ("promise 8", {"jobs"}),
    bugs.a_job_trusts_a_restored_store: ("promise 8", {"jobs", "restores"}),
    bugs.what_a_renamed_provider_left_is_ignored: ("promise 4", {"renames"}),
    bugs.a_stopped_machine_is_taken_for_a_failed_one: ("promise 5", {"stopped-servers"}),
    bugs.a_lease_that_has_lost_a_node_cannot_be_renewed: ("promise 9", {"broken-servers"}),
    bugs.an_imported_store_is_trusted: ("promise 9", {"restores", "leases"}),
    bugs.a_copy_is_taken_for_the_real_store: ("promise 9", {"copies"}),
    bugs.a_new_config_is_believed_at_once: ("promise 9", {"cut-off-configs"}),
    bugs.a_warm_node_is_handed_over_unchecked: ("promise 10", {"probe-before-lease", "pools"}),
    bugs.a_driver_is_told_only_of_leases_with_keys: ("promise 10", {"assign"}),
    bugs.tenants_are_served_by_arrival: ("promise 11", {"flood"}),
    bugs.all_tenants_share_one_history: ("promise 11", {"flood"}),
    bugs.ended_leases_are_all_kept: ("promise 11", {"flood"}),
    bugs.a_host_is_not_booked_for_warm_nodes: ("hosts", {"inventory", "pools"}),
    bugs.the_solver_is_not_told_of_groups: ("stacks", {"inventory", "stacks"}),
    bugs.a_busy_host_seems_empty: ("clusters", {"cluster"}),
    bugs.a_version_serves_before_a_node_has_booted_it: ("images", {"images", "pools"}),
    bugs.a_fallback_is_booked_at_the_cost_of_the_best_variant: ("variants", {"market"}),
    bugs.notices_are_ignored: ("notices", {"market", "pools"}),
    bugs.the_forge_alone_says_whether_a_runner_is_busy: ("runners", {"runners"}),
    bugs.a_runners_node_is_released_before_its_removal: ("runners", {"runners"}),
    bugs.runners_that_are_leaving_do_not_count: ("runners", {"runners"}),
    bugs.packed_usage_stays_among_the_entries: ("usage", {"crashes"}),
    bugs.a_restart_starts_the_meters_again: ("usage", {"crashes"}),
    bugs.a_pool_that_sizes_itself_has_no_max: ("warm pools", {"sizing"}),
}
MOST_SEEDS = 60


@pytest.mark.slow
@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.__name__)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    check, needs = BUGS[bug]
    worlds = map(World, range(10_000))
    seeds = (world.seed for world in worlds if needs <= {world.theme, *world.on})
    # These features change the course of a run, which could make a seed miss another bug.
    features = ("jobs", "flood", "market", "runners", "sizing")
    play = partial(run, **{each: each in needs for each in features})
    with monkeypatch.context() as patch:
        bug(patch)
        outcomes = map(play, islice(seeds, MOST_SEEDS))
        caught = next((outcome for outcome in outcomes if outcome.broken == check), None)
    assert caught, f"{check} missed it in {MOST_SEEDS} seeds"
    seed = caught.world.seed
    assert f"seed {seed}: {check}: " in caught.report()
    assert f"--replay {seed}" in caught.report()
    assert play(seed).broken is None


def test_every_check_has_a_planted_bug():
    assert {check.name for check in CHECKS} == {check for check, _ in BUGS.values()}
