"""`nodeyard gitlab`: the four stages of GitLab Runner's custom executor."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from nodeyard import __version__
from nodeyard.cli import gitlab_job, holds, output, terminal
from nodeyard.cli.failures import Failure
from nodeyard.cli.gitlab_job import Job, JobFailed
from nodeyard.cli.options import (
    Priority,
    QueueTimeout,
    ReconnectTimeout,
    Target,
    be_patient,
    duration_option,
    group,
)
from nodeyard.cli.progress import LeaseProgress
from nodeyard.client import APIError, Client, Lease, Node, NodeyardError
from nodeyard.client.renewal import Renewal
from nodeyard.util.text import lease_outcome, quote, suggestion

app = group()

_MOST_LEASES = 10

# The runner asks for absolute build and cache paths before a node exists. So those paths are
# symbolic links into the node's working directory, which is deleted with the node.
_LINK = 'mkdir -p "$1" builds cache && ln -sf "$PWD/builds" "$PWD/cache" "$1/"'
_UNLINK = 'rm -f "$1/builds" "$1/cache" && rmdir "$1"'
_SHELL = "command -v bash >/dev/null && exec bash; exec sh"


@app.command()
def config() -> None:
    """Print the executor's settings for GitLab Runner."""
    with gitlab_job.stage() as job:
        output.print_json(
            {
                "driver": {"name": "nodeyard", "version": __version__},
                "builds_dir": f"{_links(job)}/builds",
                "cache_dir": f"{_links(job)}/cache",
                "builds_dir_is_shared": False,
                "shell": "bash",
            }
        )


@app.remote_command()
def prepare(
    target: Target,
    labels: Annotated[
        list[str],
        typer.Argument(
            metavar="LABEL", help="Labels that a job may choose. The first is the default."
        ),
    ],
    ttl: Annotated[str, duration_option("How long the node outlives a killed runner.")] = "5m",
    priority: Priority = None,
    queue_timeout: QueueTimeout = None,
) -> None:
    """Lease a node for a GitLab job, of the label in the job's variable NODEYARD_LABEL."""
    with gitlab_job.stage() as job, target.connect() as client:
        label = _chosen_label(labels)
        if gitlab_job.variable("CI_JOB_SERVICES"):
            output.remark("warning: the job's services are not started")
        terms = {"ttl": ttl, "priority": priority, "queue_timeout": queue_timeout}
        lease = _acquire(client, job, label, terms | {"metadata": job.metadata})
        node = lease.nodes[0]
        with _renewing(client, lease.id):
            linked = client.run(node.id, ["sh", "-c", _LINK, "sh", _links(job)])
        if linked.status:
            cause = linked.stderr.decode(errors="replace").strip()
            raise Failure(f"the job's directories cannot be made on node {node.id}: {cause}")
        output.say(f"Running on node {node.id} ({label} on {node.provider}), lease {lease.id}.")


@app.remote_command()
def run(
    target: Target,
    script: Annotated[Path, typer.Argument(metavar="SCRIPT")],
    stage: Annotated[str, typer.Argument(metavar="STAGE")],
    hold_on_failure: Annotated[
        bool, typer.Option("--hold-on-failure", help="Keep the node if the job's script fails.")
    ] = False,
    hold_for: holds.HoldFor = "1h",
    reconnect_timeout: ReconnectTimeout = "10m",
) -> None:
    """Run one of a GitLab job's scripts on its node.

    GitLab Runner supplies the two arguments.
    """
    with gitlab_job.stage() as job, target.connect() as client:
        if not (lease_id := _saved_lease_id(job)):
            raise Failure(f"job {job.id} has no lease; is `nodeyard gitlab prepare` configured?")
        # A script holds the job's secrets, so it travels as input, which the node keeps only until
        # the shell has read it.
        with script.open("rb") as file:
            os.dup2(file.fileno(), 0)
        be_patient(client, reconnect_timeout)
        attachment = terminal.Attachment(
            on_start=lambda process: job.script_file.write_text(process.job or "")
        )
        with _renewing(client, lease_id) as node:
            _kill_earlier_script(client, job)
            status = attachment.run(client, node.id, ["sh", "-c", _SHELL], {})
        job.script_file.unlink()
        if not status:
            return
        # Only a failed script holds the node: the runner retries or ignores most other stages.
        is_the_script = stage == "build_script" or stage.startswith("step_")
        if hold_on_failure and is_the_script and not attachment.stopped:
            reason = f"GitLab job {job.id} exited with status {status}"
            holds.hold(client, target, node.id, reason, hold_for)
        raise JobFailed(status)


@app.remote_command()
def cleanup(target: Target) -> None:
    """Release a GitLab job's node."""
    with gitlab_job.stage() as job, target.connect() as client:
        if not (lease_id := _saved_lease_id(job)):
            return
        try:
            # Remove the links, because a static machine outlives its node and would keep them.
            with suppress(NodeyardError):
                for node in client.get_lease(lease_id).nodes:
                    if node.state == "in-use":
                        client.run(node.id, ["sh", "-c", _UNLINK, "sh", _links(job)])
        finally:
            client.release(lease_id)
        job.script_file.unlink(missing_ok=True)
        job.lease_file.unlink()


def _kill_earlier_script(client: Client, job: Job) -> None:
    """A script outlives a stage that the runner has killed, and must not run beside the next."""
    if job.script_file.exists() and (job_id := job.script_file.read_text()):
        with suppress(APIError):  # it may have ended so long ago that its record is gone
            client.wait_for_job(client.cancel_job(job_id, force=True).id)


def _links(job: Job) -> str:
    return f"/tmp/nodeyard-{job.tag}"


def _chosen_label(labels: Sequence[str]) -> str:
    label = gitlab_job.variable("NODEYARD_LABEL") or labels[0]
    if label not in labels:
        hint = suggestion(label, labels)
        output.remark(f"NODEYARD_LABEL is {quote(label)}, which this runner does not offer{hint}")
        raise JobFailed(1)
    return label


def _acquire(client: Client, job: Job, label: str, terms: dict[str, Any]) -> Lease:
    """Reuse the open lease of an earlier attempt at this job, or create a new one.

    Keys are numbered because `cleanup` runs between attempts, and an ended lease keeps its key.
    """
    for number in range(1, _MOST_LEASES + 1):
        key = f"gitlab-{job.id}-{job.tag}-{number}"
        try:
            lease = client.create_lease(label, key=key, **terms)
        except APIError as error:
            if error.code != "key-conflict":  # the runner's arguments changed between tries
                raise
            continue
        if lease.state in ("pending", "active"):
            job.lease_file.write_text(lease.id)
            return client.acquire(label, key=key, on_wait=LeaseProgress(client), **terms)
        client.release(lease.id)
    raise Failure(f"job {job.id} has used up its limit of {_MOST_LEASES} leases")


def _saved_lease_id(job: Job) -> str | None:
    return job.lease_file.read_text() if job.lease_file.exists() else None


@contextmanager
def _renewing(client: Client, lease_id: str) -> Iterator[Node]:
    """Renew a lease during the block, without releasing it. The server ends commands on a loss."""
    lease = client.renew(lease_id)
    if not lease.nodes:
        raise Failure(lease_outcome(lease.id, lease.state, lease.reason))
    renewal = Renewal(client, lease, on_end=lambda _: None)
    renewal.start()
    try:
        yield lease.nodes[0]
    finally:
        renewal.stop()
