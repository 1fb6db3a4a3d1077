"""A job's life cycle. The server talks to the node, and reports here what the node has said.

A report may come twice, or after the job has ended. It then changes nothing.
"""

from dataclasses import dataclass
from signal import Signals

from nodeyard.engine.auth import node_access, permissions
from nodeyard.engine.jobs import access, release, retention
from nodeyard.engine.nodes import notices
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.timers import Slot
from nodeyard.model.job_records import Job, JobState, Stop
from nodeyard.model.records import Node, NodeState
from nodeyard.util import limits
from nodeyard.util.fair_part import past_fair_part
from nodeyard.util.text import printable, quote, shorten
from nodeyard.util.units import format_duration

TIMED_OUT_STATUS, NO_STATUS = 124, 125

_SHORTEST_TTL, _LONGEST_TTL = 10.0, 600.0
_PREPARE_SECONDS, _STOP_SECONDS, _CLEAN_UP_SECONDS = 600.0, 60.0, 86_400.0


@dataclass(frozen=True, kw_only=True, slots=True)
class Request:
    key: str
    program: str
    timeout: float | None = None
    detached: bool = False
    releases: bool = False
    hold_on_failure: float | None = None


def _client_slot(job: Job) -> Slot:
    return ("client", job.id)


def _deadline(job: Job) -> Slot:
    return ("deadline", job.id)


def too_many_commands(caller: Caller, running: int) -> Refused:
    message = past_fair_part(caller.account_name, running, "running commands")
    return Refused("too-many-commands", message)


def create(state: State, caller: Caller, node_id: str, request: Request) -> Job:
    """Create a job, or return the one that was created on this node with the same key."""
    program = shorten(printable(request.program), 200)
    if earlier := access.find_by_key(state, caller, node_id, request.key):
        if (earlier.program, earlier.detached) != (program, request.detached):
            message = (
                f"the key {quote(request.key)} was used for {earlier.id}, which is another job"
            )
            raise Refused("key-conflict", message)
        access.refuse_if_left_alone(state, earlier)
        return earlier
    if state.jobs.places.is_past_fair_part(caller.account, limits.RUNNING_COMMANDS, more=1):
        raise too_many_commands(caller, state.jobs.places[caller.account])
    node = permissions.find_node(state, caller, node_id)
    lease, hold = state.open_lease(node), request.hold_on_failure
    if request.releases and lease and lease.kind.is_managed:
        message = (
            f"node {node.id} is a stack's, a cluster's or a runner's, so a job cannot release it"
        )
        raise Refused("wrong-state", message)
    if hold:
        hold = permissions.authorize_hold(state, caller, node.id, hold)
    ticket = node_access.admit(state, node.id, caller, "run a command")
    ttl = min(max(lease.ttl, _SHORTEST_TTL), _LONGEST_TTL) if lease else _LONGEST_TTL
    job = Job(
        id=state.issue_id("j"),
        key=request.key,
        program=program,
        node=node.id,
        label=node.label,
        provider=node.provider,
        lease=ticket.lease,
        tenant=node.tenant,
        state=JobState.STARTING,
        reason="it is being sent to its node",
        created_by=caller.name,
        token=caller.digest,
        restricted=not caller.is_admin,
        node_was_lost=ticket.was_lost,
        ttl=_LONGEST_TTL if request.detached else ttl,
        timeout=request.timeout,
        created_at=state.journal.wall,
        detached=request.detached,
        releases=request.releases,
        hold_on_failure=hold,
        has_client=not request.detached,
    )
    state.jobs.add(job)
    state.journal.save(job)
    start_timers(state, job)
    return job


def recover(state: State, job: Job) -> None:
    """Index a stored job. It counts as open until `close_if_done` has looked at it."""
    state.jobs.add(job)
    state.jobs.unwatched.add(job.id)


def out_of_sight(state: State, job: Job) -> None:
    """Note that the job may end unseen, because the server reaches neither it nor its provider."""
    if job.id in state.jobs.open:
        state.jobs.unwatched.add(job.id)


def seen_running(state: State, job: Job) -> None:
    state.jobs.unwatched.discard(job.id)


def start_timers(state: State, job: Job) -> None:
    """Set the timers of a job that is new, or that has been read from the store."""
    renew(state, job)
    watch_token(state, job)
    _set_deadline(state, job)


def watch_token(state: State, job: Job) -> None:
    """End the job when its token expires. A rotation changes that time."""
    token = state.tokens.get(job.token or "")
    if token and token.expires_at is not None:
        state.after(token.expires_at - state.journal.wall, ("token", job.id), _token_expired, job)


def extend_after_stall(state: State, job: Job) -> None:
    """Start the waits for the client and the node again, since a stalled server heard neither."""
    renew(state, job)
    if job.stop or job.state is not JobState.RUNNING:  # the command's own time has run on
        _set_deadline(state, job)


def _set_deadline(state: State, job: Job) -> None:
    """Set the deadline of the stage that the job is in. Waiting for a client has its own timer."""
    slot = _deadline(job)
    state.timers.cancel(slot)
    if job.state.has_ended:
        if job.spool and not job.has_client:
            state.after(_CLEAN_UP_SECONDS, slot, _clean_up_overdue, job)
    elif job.stop:
        state.after(_STOP_SECONDS, slot, _stop_overdue, job)
    elif job.timeout and job.started_at is not None:
        left = min(job.started_at - state.journal.wall, 0.0) + job.timeout
        state.after(left, slot, _time_out, job)
    elif not (job.spool or job.not_durable):
        cause = f"it could not be sent to its node within {format_duration(_PREPARE_SECONDS)}"
        state.after(_PREPARE_SECONDS, slot, lose, job, cause)


def renew(state: State, job: Job) -> None:
    """Note that the job's client is still there. A detached job needs one only to start."""
    if job.has_client or job.state is JobState.STARTING:
        state.after(job.ttl, _client_slot(job), _client_gone, job)
    else:
        state.timers.cancel(_client_slot(job))


def prepared(state: State, job: Job, spool: str) -> None:
    """Store the job's directory. From now on the job may have started."""
    if job.state is JobState.STARTING and not (job.spool or job.not_durable):
        job.spool = spool
        state.journal.save(job)
        _set_deadline(state, job)


def run_without_spool(state: State, job: Job, cause: str) -> None:
    """Store that the job is about to be sent directly. That can happen only once."""
    if job.state is not JobState.STARTING or job.spool or job.not_durable:
        raise Refused("wrong-state", f"job {job.id} cannot be resumed: {job.not_durable or cause}")
    job.not_durable = cause
    state.journal.save(job)
    _set_deadline(state, job)


def started(state: State, job: Job) -> None:
    if job.state is JobState.STARTING:
        job.state, job.reason = JobState.RUNNING, "it is running"
        job.started_at = state.journal.wall
        state.journal.save(job)
        _set_deadline(state, job)
        if job.detached:
            state.timers.cancel(_client_slot(job))


def exited(
    state: State,
    job: Job,
    status: int,
    *,
    was_stopped: bool,
    log: str | None = None,
    ago: float = 0.0,
) -> None:
    """End the job with the status that its command gave `ago` seconds ago.

    `was_stopped` says that a stop reached the command. Without a spool the node cannot tell, so it
    then counts only if the job has a `stop`.
    """
    if log:
        retention.keep_log(state, job, log)
    review(state, job)  # the deletion of its node may have caused this status
    if was_stopped and job.stop:
        _end_as_stopped(state, job, job.stop, status)
    elif was_stopped and job.spool:  # the store comes from a backup that is older than the stop
        stop = Stop(state=JobState.CANCELLED, reason="its node says that it was stopped")
        _end_as_stopped(state, job, stop, status)
    else:
        outcome = JobState.FAILED if status else JobState.SUCCEEDED
        _end(state, job, outcome, status, f"it exited with status {status}", ago)


def lose(state: State, job: Job, cause: str) -> None:
    """End the job without a status, and give up on delivering the rest of its output."""
    _end(state, job, JobState.LOST, NO_STATUS, cause)
    _drop_client(state, job)


def lose_contact(state: State, job: Job, cause: str) -> None:
    """Lose a job whose node has stopped answering, which may be its provider's doing."""
    node = state.nodes.get(job.node)
    if node and notices.is_taken_back(state, node):
        lose_to_provider(state, job, node)
    else:
        lose(state, job, cause)


def lose_to_provider(state: State, job: Job, node: Node) -> None:
    """Lose a job whose node has been taken back, and say whether that is what ended it."""
    if not job.state.has_ended:
        job.reclaimed = not (job.stop or job.id in state.jobs.unwatched)
        lose(state, job, f"node {node.id} was lost: {notices.cause_of_loss(node)}")


def cancel(state: State, job: Job, reason: str, *, force: bool = False) -> None:
    """Ask for the job to be stopped. It ends when its node confirms that, or after a minute."""
    access.refuse_if_left_alone(state, job)
    _stop(state, job, Stop(state=JobState.CANCELLED, reason=reason, force=force))


def abandon(state: State, job: Job, reason: str) -> None:
    """End the job at once, because its client has left for good. Removing its spool kills it."""
    _end(state, job, JobState.CANCELLED, 128 + Signals.SIGKILL, reason)
    _drop_client(state, job)


def delivered(state: State, job: Job, sizes: tuple[int, int]) -> None:
    """Note that the client has all of the output, so that the spool can be removed."""
    if job.has_client and job.state.has_ended:
        job.delivered = sizes
        _drop_client(state, job)


def spool_removed(state: State, job: Job) -> None:
    if job.spool:
        job.spool = None
        state.journal.save(job)
        lose(state, job, "its files on the node are gone, as after a restart of the node")


def review(state: State, job: Job) -> None:
    """End the job if its lease, its node or its token has ended."""
    if job.id not in state.jobs.open:
        return
    if cause := access.why_ended(state, job):
        lose(state, job, cause)
        node = state.nodes.get(job.node)
        if node is None or node.state is NodeState.DELETING:
            spool_removed(state, job)


def _stop(state: State, job: Job, stop: Stop) -> None:
    if job.state is JobState.STARTING:
        abandon(state, job, stop.reason)
    elif job.state is JobState.RUNNING and (not job.stop or stop.force > job.stop.force):
        first = job.stop or stop
        job.stop = Stop(state=first.state, reason=first.reason, force=stop.force)
        job.reason = f"it is being stopped: {first.reason}"
        state.journal.save(job)
        _set_deadline(state, job)


def _time_out(state: State, job: Job) -> None:
    reason = f"it ran for longer than its time-out of {format_duration(job.timeout or 0)}"
    _stop(state, job, Stop(state=JobState.TIMED_OUT, reason=reason))


def _stop_overdue(state: State, job: Job) -> None:
    assert job.stop
    _end_as_stopped(state, job, job.stop, 128 + Signals.SIGKILL)


def _clean_up_overdue(state: State, job: Job) -> None:
    waited = format_duration(_CLEAN_UP_SECONDS)
    message = f"its directory {job.spool} stays on its node, which was out of reach for {waited}"
    _note(state, job, "clean-up-failed", message)
    spool_removed(state, job)


def _end_as_stopped(state: State, job: Job, stop: Stop, status: int) -> None:
    # A command can catch the signal and exit with 0, although it has not done its work.
    status = TIMED_OUT_STATUS if stop.state is JobState.TIMED_OUT else status
    _end(state, job, stop.state, status or 128 + Signals.SIGTERM, stop.reason)


def _client_gone(state: State, job: Job) -> None:
    if access.may_be_stale(state, job):  # tokens are disabled, so the client cannot come back yet
        renew(state, job)
    else:
        abandon(state, job, f"its client was away for {format_duration(job.ttl)}")


def _token_expired(state: State, job: Job) -> None:
    lose(state, job, f"token {job.created_by} has expired")


def _drop_client(state: State, job: Job) -> None:
    if job.has_client:
        job.has_client = False
        state.journal.save(job)
        _set_deadline(state, job)
    close_if_done(state, job)


def close_if_done(state: State, job: Job) -> None:
    if job.state.has_ended and not (job.has_client or job.spool) and job.id in state.jobs.open:
        for slot in (_client_slot(job), _deadline(job), ("token", job.id)):
            state.timers.cancel(slot)
        state.jobs.close(job)
        retention.keep(state, job)


def _end(
    state: State, job: Job, outcome: JobState, status: int, reason: str, ago: float = 0.0
) -> None:
    if job.state.has_ended:
        return
    has_run = job.state is JobState.RUNNING
    job.state, job.status, job.reason = outcome, int(status), shorten(reason, limits.REASON_LENGTH)
    now = state.journal.wall
    job.ended_at = max(now - ago, min(job.started_at or now, now))
    state.journal.save(job)
    _set_deadline(state, job)
    _note(state, job, outcome, job.reason)
    if has_run:
        release.give_up_node(state, job)
    if not job.spool:
        _drop_client(state, job)


def _note(state: State, job: Job, what: str, message: str) -> None:
    about = {name: getattr(job, name) for name in ("node", "lease", "provider", "label", "tenant")}
    details = {"job": job.id, "status": job.status}
    state.journal.note(f"job.{what}", f"job {job.id}: {message}", details=details, **about)
