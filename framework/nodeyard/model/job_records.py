"""The stored records of jobs. As in records.py, a new field needs a default."""

import enum
from dataclasses import dataclass


class JobState(enum.StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMED_OUT = "timed-out"
    LOST = "lost"
    """No exit status was received, so the result is unknown."""

    @property
    def has_ended(self) -> bool:
        return self not in (JobState.STARTING, JobState.RUNNING)


@dataclass(frozen=True, kw_only=True, slots=True)
class Stop:
    """A request to stop a job, with the state and the reason that it then ends with."""

    state: JobState
    reason: str
    force: bool = False


@dataclass(kw_only=True, slots=True)
class Job:
    """A command on a node. Its arguments and variables are not stored, as they may hold secrets."""

    id: str
    key: str
    program: str
    node: str
    label: str
    provider: str
    lease: str | None = None
    tenant: str | None = None
    state: JobState
    reason: str
    status: int | None = None
    created_by: str
    token: str | None = None
    """The digest of the token that started it. None for the server's own token."""
    restricted: bool = False
    """Whether a user started it, and not an admin."""
    node_was_lost: bool = False
    """Whether its node had already been reported lost when the job was created."""
    reclaimed: bool = False
    """Whether it was lost because the provider took its node back while it was running."""
    ttl: float
    """How long it goes on without hearing from its client."""
    timeout: float | None = None
    created_at: float
    started_at: float | None = None
    ended_at: float | None = None
    detached: bool = False
    releases: bool = False
    """Whether it keeps its lease from expiring, and releases the lease when it ends."""
    hold_on_failure: float | None = None
    stop: Stop | None = None
    spool: str | None = None
    """Its directory on the node, until that is removed. It is stored before the job may start."""
    not_durable: str | None = None
    """Why it runs without a spool, and so ends with its connection."""
    has_client: bool = False
    """Whether a client is still to receive its output and its result."""
    delivered: tuple[int, int] | None = None
    """The sizes of stdout and stderr, once its client has received all of both."""
    log_size: int = 0
    """The size of its `JobLog`, or 0 if it has none."""


@dataclass(frozen=True, kw_only=True, slots=True)
class JobLog:
    """The end of a detached job's output. The engine stores it, but never holds it in memory."""

    id: str
    data: str
    """In the format that runtime/jobs/log.py describes."""
