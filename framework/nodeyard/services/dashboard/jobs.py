"""The rows of jobs. The page reads a job's output from the public API."""

from collections.abc import Iterable
from functools import partial
from operator import attrgetter

from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.model.job_records import Job, JobState
from nodeyard.services.dashboard.filters import Filters, Json, metadata_pairs
from nodeyard.services.jobs.service import job_view


def job_row(state: State, job: Job) -> Json:
    lease = state.leases.get(job.lease or "")
    return job_view(state, job).model_dump() | {
        "lease_name": lease.request.name if lease else None,
        "restricted": job.restricted,
        "releases": job.releases,
        "not_durable": job.not_durable,
    }


def _ended_last(found: Iterable[Job]) -> list[Job]:
    return sorted(found, key=lambda job: job.ended_at is not None)


def jobs(state: State, filters: Filters) -> Json:
    """List the jobs that have not ended and then the others, each newest first."""

    def is_match(job: Job) -> bool:
        lease = state.leases.get(job.lease or "")
        of_lease = (lease.request.name, *metadata_pairs(lease)) if lease else ()
        place = (job.node, job.lease, job.label, job.provider, job.tenant)
        return filters.matches(job.id, job.program, job.created_by, job.reason, *place, *of_lease)

    found = _ended_last(filters.apply(reversed(state.jobs.by_id.values()), is_match))
    return filters.one_page_by_state(found, JobState, attrgetter("state"), partial(job_row, state))


def jobs_of(state: State, caller: Caller, identifier: str) -> list[Job]:
    """Return the jobs of a lease or a node, which may itself be gone, in the list's order."""
    return _ended_last(
        job
        for job in reversed(state.jobs.by_id.values())
        if identifier in (job.lease, job.node) and caller.sees(job.tenant)
    )
