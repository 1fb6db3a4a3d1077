"""GitLab Runner's custom executor protocol: the job's description, and the exit codes."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import typer

from nodeyard.cli.failures import BadInput, interrupt_on_signals, reported
from nodeyard.util import limits
from nodeyard.util.text import decode, printable, shorten
from nodeyard.util.units import format_size

_EXIT_CODES = ("BUILD_FAILURE_EXIT_CODE", "SYSTEM_FAILURE_EXIT_CODE")


class JobFailed(Exception):
    """The job itself failed, so the runner should not retry it."""

    def __init__(self, status: int) -> None:
        self.status = status


@dataclass(frozen=True)
class Job:
    id: int
    tag: str
    """A hash that identifies the job across all GitLab servers, and cannot be guessed."""
    metadata: dict[str, str]
    lease_file: Path

    @property
    def script_file(self) -> Path:
        """While a stage runs, this holds the id of the Nodeyard job that runs its script."""
        return self.lease_file.with_name(f"{self.lease_file.name}.script")

    """The file that passes the lease's id from `prepare` to the later stages."""


def variable(name: str) -> str:
    """Return one of the job's CI variables. They are untrusted, since its author can set any."""
    return os.environ.get(f"CUSTOM_ENV_{name}", "")


@contextmanager
def stage() -> Iterator[Job]:
    """Yield the job, and turn each failure into one of the runner's two exit codes."""
    with reported():
        build_failure, system_failure = map(_exit_code, _EXIT_CODES)
    interrupt_on_signals()
    try:
        with reported():
            try:
                yield _read_job(Path(_from_runner("JOB_RESPONSE_FILE")))
            except JobFailed as failure:
                if path := os.environ.get("BUILD_EXIT_CODE_FILE"):  # older runners have none
                    Path(path).write_text(f"{failure.status}\n")
                raise
    except JobFailed:
        raise typer.Exit(build_failure) from None
    except typer.Exit:
        raise typer.Exit(system_failure) from None


def _from_runner(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise BadInput(f"{name} is not set; this command is for GitLab Runner to call")
    return value


def _exit_code(name: str) -> int:
    if not re.fullmatch("[0-9]{1,3}", value := _from_runner(name)):
        raise BadInput(f"{name} is not an exit code")
    return int(value)


def _read_job(path: Path) -> Job:
    with path.open("rb") as file:
        content = file.read(limits.GITLAB_JOB_BYTES + 1)
    if len(content) > limits.GITLAB_JOB_BYTES:
        limit = format_size(limits.GITLAB_JOB_BYTES)
        raise BadInput(f"the job in {path} is larger than the limit of {limit}")
    try:
        response = json.loads(decode(content))
        number, name = int(response["id"]), response["job_info"]["name"]
        project = re.sub("//[^/]*@", "//", response["git_info"]["repo_url"]).removesuffix(".git")
        secret = json.dumps([project, number, response["token"]])
        about = {"gitlab-job": f"{project}/-/jobs/{number}", "gitlab-job-name": printable(name)}
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        # The error quotes nothing from the file, because it holds the job's secrets.
        needs = "JSON with id, token, job_info.name and git_info.repo_url"
        raise BadInput(f"{path} does not describe a job: it must be {needs}") from None
    return Job(
        id=number,
        tag=hashlib.sha256(secret.encode()).hexdigest()[:20],
        metadata={key: shorten(text, limits.METADATA_LENGTH) for key, text in about.items()},
        lease_file=path.with_name(f"{path.name}.lease"),
    )
