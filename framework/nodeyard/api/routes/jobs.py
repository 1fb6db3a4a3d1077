"""The routes for jobs. A job with a client is started through the WebSocket in exec.py."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from nodeyard.api.parameters import NO_STORE, Paged, States, Tenant, Wait
from nodeyard.api.permissions import Anyone, User
from nodeyard.sdk import Stream
from nodeyard.services.jobs.service import JobService
from nodeyard.wire import jobs as wire

_Offset = Annotated[int, Query(ge=0, description="How many bytes of this stream to skip.")]


def add_routes(router: APIRouter, jobs: JobService) -> None:
    @router.post("/v1/jobs", status_code=201)
    async def create_job(caller: User, body: wire.JobRequest, response: Response) -> wire.Job:
        """Start a detached job on a leased or held node. The reply comes once the job runs."""
        job = await jobs.create(caller, body)
        response.headers["Location"] = f"/v1/jobs/{job.id}"
        return job

    @router.get("/v1/jobs")
    async def list_jobs(
        caller: Anyone,
        paging: Paged,
        states: States = None,
        node: str | None = None,
        lease: str | None = None,
        tenant: Tenant = None,
    ) -> wire.JobPage:
        """List jobs, oldest first, including those that have recently ended."""
        return jobs.page(caller, states, paging, node=node, lease=lease, tenant=tenant)

    @router.get("/v1/jobs/{job_id}")
    async def get_job(caller: Anyone, job_id: str, wait: Wait = 0) -> wire.Job:
        """Show a job. `wait` delays the reply until the job has ended."""
        return await jobs.get(caller, job_id, wait)

    @router.get("/v1/jobs/{job_id}/log")
    async def get_job_log(
        caller: User,
        job_id: str,
        response: Response,
        stdout: _Offset = 0,
        stderr: _Offset = 0,
        wait: Wait = 0,
    ) -> wire.JobLog:
        """Read a job's log. `wait` delays the reply until there is more, or the job has ended."""
        response.headers.update(NO_STORE)
        return await jobs.log(caller, job_id, {Stream.STDOUT: stdout, Stream.STDERR: stderr}, wait)

    @router.post("/v1/jobs/{job_id}/cancel")
    async def cancel_job(
        caller: User, job_id: str, body: wire.CancelRequest | None = None
    ) -> wire.Job:
        """Stop a job with SIGTERM, and with SIGKILL ten seconds later."""
        return await jobs.cancel(caller, job_id, force=bool(body and body.force))
