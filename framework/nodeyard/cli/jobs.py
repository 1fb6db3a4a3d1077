"""`nodeyard job`."""

import os
import re
from datetime import UTC, datetime
from typing import Annotated

import typer

from nodeyard.cli import output, terminal
from nodeyard.cli.failures import OWN_FAILURE, interrupt_on_signals
from nodeyard.cli.options import AsJson, OfTenant, States, group
from nodeyard.client import Client, Job
from nodeyard.util.units import format_duration

app = group()

JobId = Annotated[str, typer.Argument(metavar="JOB")]

# Colours and the erasing of a line are harmless. Any other control could steer the terminal.
_CONTROLS = re.compile(rb"(\x1b\[[0-9;]*[mK])|[\x00-\x07\x0b\x0c\x0e-\x1f\x7f]|\xc2[\x80-\x9f]")


@app.remote_command("list")
def list_jobs(
    client: Client,
    states: States = None,
    lease: Annotated[str | None, typer.Option(help="Only those of this lease.")] = None,
    node: Annotated[str | None, typer.Option(help="Only those on this node.")] = None,
    tenant: OfTenant = None,
    show_all: Annotated[
        bool, typer.Option("--all", "-a", help="Also ended jobs that had a client.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the jobs that are running, and the detached jobs that have ended."""
    jobs = client.jobs(states=states or (), lease=lease, node=node, tenant=tenant)
    if not (states or lease or node or show_all):
        jobs = (job for job in jobs if job.detached or job.ended_at is None)
    output.listing(jobs, _row, "No jobs.", as_json, optional=["TENANT"])


@app.remote_command()
def show(client: Client, job_id: JobId, as_json: AsJson = False) -> None:
    """Show a job's state, exit status and times."""
    job = client.get_job(job_id)
    if as_json:
        output.print_json(job)
        return
    output.fields(
        ("Job", job.id),
        ("State", job.state if job.reason == "it is running" else f"{job.state} ({job.reason})"),
        ("Exit status", job.status),
        ("Program", job.program),
        ("Node", f"{job.node} ({job.label} on {job.provider})"),
        ("Lease", job.lease),
        ("Tenant", job.tenant),
        ("Started by", job.created_by),
        ("Detached", "yes" if job.detached else "no"),
        ("Durable", "yes" if job.durable else "no"),
        ("Time-out", job.timeout_seconds and format_duration(job.timeout_seconds)),
        ("Started", job.started_at and output.local_time(job.started_at)),
        ("Ended", job.ended_at and output.local_time(job.ended_at)),
        ("Duration", _duration(job)),
        ("Metadata", ", ".join(f"{name}={value}" for name, value in job.metadata.items())),
    )


@app.remote_command()
def logs(
    client: Client,
    job_id: JobId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
) -> None:
    """Print a job's standard output and standard error."""
    interrupt_on_signals()
    for part in client.job_logs(job_id, follow=follow):
        if part.skipped:
            output.remark(f"{part.skipped:,} bytes of {part.stream} are missing here, from the log")
        descriptor, data = 1 if part.stream == "stdout" else 2, part.data
        if os.isatty(descriptor):
            data = _CONTROLS.sub(lambda found: found[1] or repr(found[0])[2:-1].encode(), data)
        terminal.write_all(descriptor, data)


@app.remote_command(failure_status=OWN_FAILURE)
def wait(client: Client, job_id: JobId, as_json: AsJson = False) -> None:
    """Wait until a job has ended.

    Exits with the job's status, or with 125 if the job has none or Nodeyard itself fails.
    """
    interrupt_on_signals()
    job = client.wait_for_job(job_id)
    output.result(job, as_json, _outcome(job))
    raise typer.Exit(job.status or 0)


@app.remote_command()
def cancel(
    client: Client,
    job_id: JobId,
    force: Annotated[bool, typer.Option("--force", help="Send SIGKILL at once.")] = False,
    as_json: AsJson = False,
) -> None:
    """Stop a job with SIGTERM, and with SIGKILL ten seconds later. Wait until it has ended."""
    interrupt_on_signals()
    client.cancel_job(job_id, force=force)
    job = client.wait_for_job(job_id)
    output.result(job, as_json, _outcome(job))


def _row(job: Job) -> output.Row:
    return {
        "JOB": job.id,
        "STATE": job.state,
        "STATUS": job.status,
        "TENANT": job.tenant,
        "BY": job.created_by,
        "LABEL": job.label,
        "NODE": job.node,
        "AGE": output.age(job.created_at),
        "DURATION": _duration(job),
        "PROGRAM": job.program,
    }


def _duration(job: Job) -> str | None:
    if job.started_at is None:
        return None
    seconds = ((job.ended_at or datetime.now(UTC)) - job.started_at).total_seconds()
    return format_duration(round(max(seconds, 0)))


def _outcome(job: Job) -> str:
    verb = {"cancelled": "was cancelled", "timed-out": "timed out", "lost": "has no result"}
    return f"Job {job.id} {verb.get(job.state, job.state)}: {job.reason}."
