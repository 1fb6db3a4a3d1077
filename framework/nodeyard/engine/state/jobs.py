"""The jobs in memory, with their indexes."""

from collections import defaultdict

from nodeyard.engine.state.caller import ADMIN
from nodeyard.model.codec import key_for
from nodeyard.model.job_records import Job
from nodeyard.model.records import Lease, Node
from nodeyard.model.token_records import Token
from nodeyard.util.fair_part import Holdings

Group = tuple[str | None, bool]
"""A tenant, and whether the jobs are detached."""


class JobTable:
    def __init__(self) -> None:
        self.by_id: dict[str, Job] = {}
        self.by_key: dict[tuple[str, str], Job] = {}
        """By node and key."""
        self.open: dict[str, Job] = {}
        """The jobs that have not ended, or that still have a client or a spool."""
        self.places = Holdings()
        """How many open jobs each account has."""
        self.dependants: dict[str, dict[str, Job]] = {}
        """The open jobs, by the store's key of their node, of their lease and of their token."""
        self.unwatched: set[str] = set()
        """The open jobs that may have ended during an outage, until they are seen running."""
        self.closed: dict[Group, dict[str, Job]] = defaultdict(dict)
        """All other jobs, oldest first."""

    def add(self, job: Job) -> None:
        self.by_id[job.id] = self.by_key[job.node, job.key] = self.open[job.id] = job
        self.places.change(_account(job), 1)
        for key in _dependencies(job):
            self.dependants.setdefault(key, {})[job.id] = job

    def close(self, job: Job) -> None:
        self.closed[job.tenant, job.detached][job.id] = self.open.pop(job.id)
        self.places.change(_account(job), -1)
        self.unwatched.discard(job.id)
        for key in _dependencies(job):
            del self.dependants[key][job.id]
            if not self.dependants[key]:
                del self.dependants[key]

    def drop(self, job: Job) -> None:
        del self.by_id[job.id], self.closed[job.tenant, job.detached][job.id]
        # A key can have two jobs, if it was used again while the first was quarantined.
        if self.by_key.get(key := (job.node, job.key)) is job:
            del self.by_key[key]


def _account(job: Job) -> str | None:
    return job.tenant if job.restricted else ADMIN.account


def _dependencies(job: Job) -> list[str]:
    names = {Node: job.node, Lease: job.lease, Token: job.token and job.created_by}
    return [key_for(kind, name) for kind, name in names.items() if name]
