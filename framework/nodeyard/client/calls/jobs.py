"""Starting detached jobs, and looking at and cancelling any job."""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from nodeyard.client.calls.base import Duration, _Calls, arguments, duration, joined, new_key
from nodeyard.client.errors import APIError
from nodeyard.client.types import Job, JobLog

_POLL_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class JobOutput:
    stream: Literal["stdout", "stderr"]
    data: bytes
    skipped: int
    """How many bytes of this stream, just before `data`, are no longer kept."""


class _Jobs(_Calls):
    def start_job(
        self,
        node_id: str,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        timeout: Duration | None = None,
        release: bool = False,
        hold_on_failure: Duration | None = None,
        key: str | None = None,
    ) -> Job:
        """Start a detached job, which needs no client and has no input.

        With `release`, the job keeps the node's lease from expiring, and releases it at the end.
        """
        body = {
            "node": node_id,
            "command": arguments(argv),
            "env": dict(env or {}),
            "key": key or new_key(),
            "timeout": duration(timeout),
            "release": release,
            "hold_on_failure": duration(hold_on_failure),
        }
        patience = self._transport.reconnect_timeout
        return self._call(Job, "POST", "jobs", body=body, slow=120, patience=patience)

    def jobs(
        self,
        *,
        states: Iterable[str] = (),
        node: str | None = None,
        lease: str | None = None,
        tenant: str | None = None,
    ) -> Iterator[Job]:
        return self._list(Job, "jobs", state=joined(states), node=node, lease=lease, tenant=tenant)

    def get_job(self, job_id: str, *, wait: float = 0) -> Job:
        """Return a job, after waiting up to `wait` seconds for it to end."""
        return self._call(Job, "GET", "jobs", job_id, wait=wait)

    def wait_for_job(self, job_id: str) -> Job:
        """Return a job once it has ended."""
        job, patience = self.get_job(job_id), self._transport.reconnect_timeout
        while job.ended_at is None:
            job = self._call(Job, "GET", "jobs", job_id, wait=_POLL_SECONDS, patience=patience)
        return job

    def cancel_job(self, job_id: str, *, force: bool = False) -> Job:
        """Have a job stopped, without waiting for it to end."""
        return self._call(Job, "POST", "jobs", job_id, "cancel", body={"force": force})

    def job_logs(self, job_id: str, *, follow: bool = False) -> Iterator[JobOutput]:
        """Yield a job's output so far, or with `follow` until the job ends."""
        offsets, options = {"stdout": 0, "stderr": 0}, dict[str, float]()
        while True:
            log = self._call(JobLog, "GET", "jobs", job_id, "log", query=offsets, **options)
            if not log.kept:
                raise APIError("not-found", f"the server has no log of job {job_id}", 404)
            for chunk in log.chunks:
                data, skipped = base64.b64decode(chunk.data), chunk.offset - offsets[chunk.stream]
                offsets[chunk.stream] = chunk.offset + len(data)
                stream: Literal["stdout", "stderr"] = (
                    "stdout" if chunk.stream == "stdout" else "stderr"
                )
                yield JobOutput(stream=stream, data=data, skipped=skipped)
            if log.finished or not follow:
                return
            options = {"wait": _POLL_SECONDS, "patience": self._transport.reconnect_timeout}
