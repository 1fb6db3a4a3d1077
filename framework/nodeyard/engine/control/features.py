"""The one place that connects the features to the engine's core. A new feature registers here."""

from nodeyard.engine.clusters import cluster_config, dead_hosts, sync
from nodeyard.engine.images import builds, cleanup, controller, uploads, verification
from nodeyard.engine.jobs import access as job_access
from nodeyard.engine.jobs import reactions as job_reactions
from nodeyard.engine.pool_sizes import controller as pool_sizes
from nodeyard.engine.runners import pools
from nodeyard.engine.stacks import commit, reactions, repair
from nodeyard.engine.state import State, calls
from nodeyard.engine.state.hooks import Hook, Hooks, handle
from nodeyard.engine.usage import history as usage_history
from nodeyard.engine.usage import leases as lease_usage
from nodeyard.engine.usage import meters
from nodeyard.engine.webhooks import cursors

HOOKS: Hooks[State] = Hooks(
    recover=Hook(
        commit.recover,
        cluster_config.recover,
        controller.recover,
        job_reactions.recover,
        cursors.recover,
        pools.recover,
        pool_sizes.recover,
        usage_history.recover,
        meters.recover,
    ),
    resume=Hook(controller.resume, job_reactions.resume),
    check_config=Hook(cluster_config.check),
    apply_config=Hook(
        cluster_config.apply,
        job_reactions.review_all,
        cursors.apply_config,
        pools.apply_config,
        pool_sizes.apply_config,
    ),
    review_config=Hook(
        cluster_config.scale_down_removed,
        reactions.mark_all,
        controller.mark,
        cursors.drop_removed,
        pools.mark_all,
        pool_sizes.drop_removed,
    ),
    count_on_provider=Hook(controller.count_on, cluster_config.count_on, reactions.count_on),
    stalled=Hook(job_reactions.extend_after_stall),
    keeps_lease=Hook(job_access.is_kept_by_job),
    unfrozen=Hook(reactions.mark_all),
    lease_changed=Hook(controller.lease_changed, reactions.lease_changed, pools.lease_changed),
    lease_created=Hook(pool_sizes.lease_created),
    lease_served=Hook(pool_sizes.lease_served),
    lease_closed=Hook(lease_usage.closed),
    node_changed=Hook(meters.node_changed),
    node_booted=Hook(pool_sizes.node_booted),
    node_gone=Hook(meters.node_gone),
    leak_ran=Hook(meters.leak_ran),
    node_displaced=Hook(reactions.node_displaced),
    node_reclaimed=Hook(job_reactions.node_reclaimed),
    move_ended=Hook(reactions.move_ended),
    instance_leaving=Hook(dead_hosts.record_departure),
    hosts_changed=Hook(reactions.hosts_changed),
    evacuating=Hook(reactions.evacuating),
    before_leases=Hook(controller.review_if_marked, pools.review_marked),
    after_leases=Hook(repair.review_marked),
    settled=Hook(cluster_config.drop_removed, job_reactions.review_changed, pools.notice_jobs),
    next_calls=Hook(sync.next_calls, controller.next_calls),
    handlers=handle(calls.Solve, repair.solved, repair.subject_of)
    | handle(calls.SyncCluster, sync.finished, sync.subject_of)
    | handle(calls.Build, builds.built, controller.subject_of)
    | handle(calls.SendImage, uploads.sent, controller.subject_of)
    | handle(calls.CheckImage, verification.checked, controller.subject_of)
    | handle(calls.CleanUpImages, cleanup.finished, controller.subject_of),
)
