"""What becomes of a job's node and lease when the job ends."""

from nodeyard.engine.jobs import access
from nodeyard.engine.leases import leases
from nodeyard.engine.nodes import holds
from nodeyard.engine.state import State
from nodeyard.model.job_records import Job, JobState
from nodeyard.model.records import Node, NodeState


def give_up_node(state: State, job: Job) -> None:
    """Hold the node of a failed job, and release the lease, if the job was created to do so."""
    node, lease = state.nodes.get(job.node), state.leases.get(job.lease or "")
    has_failed = job.state in (JobState.FAILED, JobState.TIMED_OUT)
    if job.hold_on_failure and has_failed and node and node.state is not NodeState.DELETING:
        _hold(state, job, node, job.hold_on_failure)
    if not (job.releases and lease) or access.may_be_stale(state, job):
        return
    if all(_will_never_run(state, other) for other in access.releasing_jobs(state, lease)):
        leases.release(state, lease.id, f"job {job.id}, which has ended")


def _will_never_run(state: State, job: Job) -> bool:
    """Such a job releases nothing when it ends, so the lease must not wait for it."""
    return job.state is JobState.STARTING and bool(access.why_ended(state, job))


def _hold(state: State, job: Job, node: Node, duration: float) -> None:
    if (earlier := node.hold) is None:
        tenant = job.tenant if job.restricted else None
        holds.hold(state, node.id, f"job {job.id}: {job.reason}", duration, tenant)
        return
    # Only its length changes, since a job must not take a hold from an admin, or confirm it.
    holds.hold(state, node.id, earlier.reason, duration, earlier.tenant)
    if earlier.unconfirmed:
        holds.stop_deadline(state, node)
