"""`nodeyard gitlab`: the four stages of GitLab Runner's custom executor."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from nodeyard import __version__
from nodeyard.cli import gitlabjob, holds, output, terminal
from nodeyard.cli.failures import Failure
from nodeyard.cli.gitlabjob import Job, JobFailed
from nodeyard.cli.options import Priority, QueueTimeout, Target, duration_option, group, targeted
from nodeyard.cli.progress import Progress
from nodeyard.client import APIError, Client, Lease, Node, NodeyardError
from nodeyard.client.renewal import Renewal
from nodeyard.text import lease_outcome, quote, suggestion

app = group()

_MOST_LEASES = 10

# The runner wants absolute directories before there is a node. So they are links, at a place that
# the job decides, into the node's working directory, which goes when the node does.
_LINK = 'mkdir -p "$1" builds cache && ln -sf "$PWD/builds" "$PWD/cache" "$1/"'
_UNLINK = 'rm -f "$1/builds" "$1/cache" && rmdir "$1"'
_SHELL = "command -v bash >/dev/null && exec bash; exec sh"


@app.command()
def config() -> None:
    """Describe the executor to the runner."""
    with gitlabjob.stage() as job:
        output.print_json(
            {
                "driver": {"name": "nodeyard", "version": __version__},
                "builds_dir": f"{_links(job)}/builds",
                "cache_dir": f"{_links(job)}/cache",
                "builds_dir_is_shared": False,
                "shell": "bash",
            }
        )


@app.command()
@targeted()
def prepare(
    target: Target,
    labels: Annotated[
        list[str],
        typer.Argument(
            metavar="LABEL", help="Those that a job may choose. The first is the default."
        ),
    ],
    ttl: Annotated[str, duration_option("How long the node outlives a killed runner.")] = "5m",
    priority: Priority = None,
    queue_timeout: QueueTimeout = None,
) -> None:
    """Lease the job's node. The job chooses its label with the variable NODEYARD_LABEL."""
    with gitlabjob.stage() as job, target.connect() as client:
        label = _chosen(labels)
        if gitlabjob.variable("CI_JOB_SERVICES"):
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


@app.command()
@targeted()
def run(
    target: Target,
    script: Annotated[Path, typer.Argument(metavar="SCRIPT")],
    stage: Annotated[str, typer.Argument(metavar="STAGE")],
    hold_on_failure: Annotated[
        bool, typer.Option("--hold-on-failure", help="Keep the node if the job's script fails.")
    ] = False,
    hold_for: holds.HoldFor = "1h",
) -> None:
    """Run one of the job's scripts on its node. The runner adds the two arguments."""
    with gitlabjob.stage() as job, target.connect() as client:
        if not (lease_id := _noted_lease(job)):
            raise Failure(f"job {job.id} has no lease; is `nodeyard gitlab prepare` configured?")
        # A script holds the job's secrets, so it travels as input and is never a file on the node.
        with script.open("rb") as file:
            os.dup2(file.fileno(), 0)
        attachment = terminal.Attachment()
        with _renewing(client, lease_id) as node:
            status = attachment.run(client, node.id, ["sh", "-c", _SHELL], {})
        if not status:
            return
        # The runner repeats or overlooks the failure of most other stages.
        is_the_script = stage == "build_script" or stage.startswith("step_")
        if hold_on_failure and is_the_script and not attachment.stopped:
            reason = f"GitLab job {job.id} exited with status {status}"
            holds.hold(client, target, node.id, reason, hold_for)
        raise JobFailed(status)


@app.command()
@targeted()
def cleanup(target: Target) -> None:
    """Release the job's node."""
    with gitlabjob.stage() as job, target.connect() as client:
        if not (lease_id := _noted_lease(job)):
            return
        try:
            # A static machine outlives its node, and would keep the links.
            with suppress(NodeyardError):
                for node in client.get_lease(lease_id).nodes:
                    if node.state == "in-use":
                        client.run(node.id, ["sh", "-c", _UNLINK, "sh", _links(job)])
        finally:
            client.release(lease_id)
        job.lease_file.unlink()


def _links(job: Job) -> str:
    return f"/tmp/nodeyard-{job.tag}"


def _chosen(labels: Sequence[str]) -> str:
    label = gitlabjob.variable("NODEYARD_LABEL") or labels[0]
    if label not in labels:
        hint = suggestion(label, labels)
        output.remark(f"NODEYARD_LABEL is {quote(label)}, which this runner does not offer{hint}")
        raise JobFailed(1)
    return label


def _acquire(client: Client, job: Job, label: str, terms: dict[str, Any]) -> Lease:
    """Take up the lease of an earlier try, if one is left, or else make one.

    Keys are numbered, since `cleanup` comes between tries and an ended lease keeps its key.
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
            return client.acquire(label, key=key, on_wait=Progress(client), **terms)
        client.release(lease.id)
    raise Failure(f"job {job.id} has used up its limit of {_MOST_LEASES} leases")


def _noted_lease(job: Job) -> str | None:
    return job.lease_file.read_text() if job.lease_file.exists() else None


@contextmanager
def _renewing(client: Client, lease_id: str) -> Iterator[Node]:
    """Keep a lease through the block, and leave it open. Its loss ends any command by itself."""
    lease = client.renew(lease_id)
    if not lease.nodes:
        raise Failure(lease_outcome(lease.id, lease.state, lease.reason))
    renewal = Renewal(client, lease, on_end=lambda _: None)
    renewal.start()
    try:
        yield lease.nodes[0]
    finally:
        renewal.stop()
