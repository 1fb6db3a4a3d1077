"""Who may see and control a job, and what a job needs in order to go on."""

from nodeyard.engine.auth import node_access
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import ADMIN, Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.model.codec import key_for, key_of
from nodeyard.model.job_records import Job, JobState
from nodeyard.model.records import Lease, Node, NodeState
from nodeyard.util.text import quote


def find(state: State, caller: Caller, job_id: str) -> Job:
    """Another tenant's job is reported as not found."""
    state.refuse_if_quarantined(Job, job_id)
    job = state.jobs.by_id.get(job_id)
    if job is None or not caller.sees(job.tenant):
        where = "" if caller.sees_all else f" in tenant {caller.tenant}"
        raise Refused("not-found", f"there is no job {quote(job_id)}{where}")
    return job


def find_own(state: State, caller: Caller, job_id: str) -> Job:
    """Find a job whose output the caller may read, and that the caller may cancel."""
    job = find(state, caller, job_id)
    if not (caller.is_admin or job.restricted):
        raise Refused("forbidden", f"an admin started job {job.id}, so only admins may use it")
    return job


def find_by_key(state: State, caller: Caller, node_id: str, key: str) -> Job | None:
    job = state.jobs.by_key.get((node_id, key))
    return find_own(state, caller, job.id) if job and caller.sees(job.tenant) else None


def is_left_alone(state: State, job: Job) -> bool:
    """Say whether this server is a temporary one, and the job is an earlier server's."""
    if state.policy.permanent or job.not_durable or job.id not in state.jobs.open:
        return False
    lease = state.leases.get(job.lease or "")
    return not (lease and state.serves(lease))


def refuse_if_left_alone(state: State, job: Job) -> None:
    if is_left_alone(state, job):
        message = f"this server is a temporary one; start `nodeyard serve` to use job {job.id}"
        raise Refused("temporary-server", message)


def why_ended(state: State, job: Job) -> str | None:
    """Say why the token that started the job may no longer use the job's node."""
    if job.token and job.token not in state.tokens:
        return f"token {job.created_by} was revoked"
    if _is_in_doubt(state, job):
        return None
    caller = Caller.of(state.tokens[job.token]) if job.token else ADMIN
    return node_access.why_access_ended(state, caller, job.node, job.lease, job.node_was_lost)


def _is_in_doubt(state: State, job: Job) -> bool:
    """Say whether the job's node or lease has a damaged record, and the other has not ended."""
    lease, node = state.leases.get(job.lease or ""), state.nodes.get(job.node)
    if (lease and lease.closed_at is not None) or (node and node.state is NodeState.DELETING):
        return False
    keys = key_for(Node, job.node), key_for(Lease, job.lease or "")
    return any(key in state.unreadable for key in keys)


def may_be_stale(state: State, job: Job) -> bool:
    """Say whether the job's record comes from a backup that nobody has confirmed yet."""
    lease, node = state.leases.get(job.lease or ""), state.nodes.get(job.node)
    token = state.tokens.get(job.token or "")
    is_unconfirmed = (lease and lease.unconfirmed) or (node and node.hold and node.hold.unconfirmed)
    return bool(is_unconfirmed or (token and token.disabled))


def releasing_jobs(state: State, lease: Lease) -> list[Job]:
    """Return the jobs that have not ended, and that will release the lease when they do."""
    jobs = state.jobs.dependants.get(key_of(lease), {}).values()
    return [job for job in jobs if job.releases and not job.state.has_ended]


def is_kept_by_job(state: State, lease: Lease) -> bool:
    """Say whether a detached job runs on the lease, in place of a holder who renews it."""
    jobs = releasing_jobs(state, lease)
    # A job that is starting may already run, if the server died before it could store that.
    is_used = any(job.state is JobState.RUNNING or job.spool for job in jobs)
    return is_used and not state.tenant_was_removed(lease)
