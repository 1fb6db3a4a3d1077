"""The messages about a job that the server sends on a command's WebSocket."""

from typing import Any

from nodeyard.model.job_records import Job, JobState

Message = dict[str, Any]

CANNOT_KEEP = "its node cannot keep a job"


def started(job: Job) -> Message:
    facts = {"job": job.id, "node": job.node, "ttl_seconds": job.ttl}
    return facts | {"durable": job.not_durable is None, "reason": job.not_durable}


def exit_of(job: Job) -> Message:
    if job.state is JobState.LOST:
        return failure_of(job)
    return {"type": "exit", "status": job.status, "state": job.state, "reason": job.reason}


def failure_of(job: Job) -> Message:
    """Return the error for a job that has ended, and whose output cannot be delivered."""
    if job.state is JobState.LOST:
        detail = f"job {job.id} has no result: {job.reason}"
    elif job.state in (JobState.SUCCEEDED, JobState.FAILED):
        detail = f"job {job.id} exited with status {job.status}, but its output is gone"
    else:
        detail = f"job {job.id} was ended: {job.reason}"
    return {"type": "error", "code": "provider-failed", "detail": detail}


def ended(cause: str) -> str:
    return f"the command was ended: {cause}"


def cannot_keep(cause: object) -> str:
    return f"{CANNOT_KEEP}, since {cause}"
