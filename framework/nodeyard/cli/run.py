"""`nodeyard run`: lease, run, release."""

import os
import threading
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from nodeyard.cli import holds, output, temporary_server, terminal
from nodeyard.cli.failures import OWN_FAILURE, BadInput, interrupt_on_signals
from nodeyard.cli.kept_input import KeptInput
from nodeyard.cli.options import (
    Exclude,
    GitIgnore,
    Metadata,
    OnHost,
    Priority,
    QueueTimeout,
    Quiet,
    ReconnectTimeout,
    Target,
    Timeout,
    be_patient,
    duration_option,
    label_counts,
    pairs,
    targeted,
)
from nodeyard.cli.progress import LeaseProgress
from nodeyard.client import ActiveLease, APIError, Client, CommandFailed, Node
from nodeyard.client.calls.base import new_key
from nodeyard.client.file_selection import check_exclusions
from nodeyard.util import limits
from nodeyard.util.state_files import RUN_KEY_PREFIX
from nodeyard.util.text import printable, quote, shorten
from nodeyard.util.units import format_size

_Paths = list[str] | None


@targeted(OWN_FAILURE)
def run(
    target: Target,
    label: Annotated[
        str, typer.Argument(metavar="LABEL[:COUNT]", help="The kind of node, and how many.")
    ],
    command: terminal.CommandArgument,
    env: terminal.EnvOption = None,
    copy_in: Annotated[
        _Paths,
        typer.Option(metavar="HERE[:THERE]", help="Copy a file or directory to the node first."),
    ] = None,
    exclude: Exclude = None,
    gitignore: GitIgnore = False,
    copy_out: Annotated[
        _Paths,
        typer.Option(
            metavar="THERE[:HERE]", help="Copy a path or a pattern back, even if the command fails."
        ),
    ] = None,
    timeout: Timeout = None,
    tty: terminal.TtyOption = False,
    detach: Annotated[
        bool, typer.Option("--detach", "-d", help="Print the job's id, and leave it running.")
    ] = False,
    fallback: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL[:COUNT]", help="Use this if the labels before it are full."),
    ] = None,
    hold_on_failure: Annotated[
        bool, typer.Option("--hold-on-failure", help="Keep the node if the command fails.")
    ] = False,
    retries: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            max=limits.RETRIES,
            help="Run it again on a new node, up to N times, if the provider takes its node back.",
        ),
    ] = 0,
    hold_for: holds.HoldFor = "1h",
    ttl: Annotated[str, duration_option("How long the node outlives a killed `run`.")] = "2m",
    priority: Priority = None,
    queue_timeout: QueueTimeout = None,
    metadata: Metadata = None,
    host: OnHost = None,
    reconnect_timeout: ReconnectTimeout = "10m",
    quiet: Quiet = False,
) -> None:
    """Lease a node, run a command on it, and release it.

    Exits with the command's status, with 124 after --timeout, or with 125 if Nodeyard itself fails.
    With -c and no server running, it hosts one for this command.
    """
    terminal.check_complete(command)
    if detach and (tty or copy_out):
        raise BadInput("--detach leaves no client for --tty or --copy-out")
    if retries and (detach or tty):
        raise BadInput("--retries cannot be used with --detach or --tty")
    if (exclude or gitignore) and not copy_in:
        raise BadInput("--exclude and --gitignore apply only to --copy-in")
    check_exclusions(exclude or ())
    nodes, variables = label_counts([label]), terminal.environment(env)
    fallbacks = [label_counts([each], sum(nodes.values())) for each in fallback or ()]
    uploads = [_split(item, is_here=True) for item in copy_in or ()]
    downloads = [_split(item, is_here=False) for item in copy_out or ()]
    notes = pairs(metadata, "--metadata")
    interrupt_on_signals()
    # This is slow to import, and the wait for the lease has time to spare.
    threading.Thread(target=import_module, args=["websockets.sync.client"]).start()
    stdin = KeptInput(terminal.read_input()) if retries else None

    def work(client: Client, lease: ActiveLease, hosted: bool, may_retry: bool) -> int:
        first, *others = lease.nodes
        if first.label not in nodes and not quiet:
            output.remark(f"using the fallback label {first.label}")
        job_env = _describe(others) | variables
        for source, place in uploads:
            client.copy_in(first.id, source, place, exclude=exclude or (), gitignore=gitignore)
        if detach:
            hold = hold_for if hold_on_failure else None
            job = lease.detach(command, env=job_env, timeout=timeout, hold_on_failure=hold)
            output.say(job.id)
            return 0
        attachment = terminal.Attachment(tty=tty, timeout=timeout, stdin=stdin)
        try:
            status = attachment.run(client, first.id, command, job_env)
        except APIError as error:
            if stdin and may_retry and not attachment.stopped:
                _raise_if_reclaimed(client, lease, stdin, error)
            raise
        if status and hold_on_failure and not attachment.stopped:
            # Only the program is named, since its arguments may hold secrets.
            reason = f"{shorten(printable(command[0]), 200)} exited with status {status}"
            for node in lease.nodes:
                holds.hold(client, target, node.id, reason, hold_for, hosted=hosted)
        is_complete = _download(client, first.id, downloads)
        return status or (0 if is_complete else OWN_FAILURE)

    with temporary_server.client_for(target, may_host=not detach) as (client, hosted):
        for retry in range(retries + 1):
            try:
                with client.lease(
                    nodes,
                    fallbacks=fallbacks,
                    key=f"{RUN_KEY_PREFIX}{new_key()}",
                    ttl=ttl,
                    priority=priority,
                    queue_timeout=queue_timeout,
                    metadata=notes,
                    host=host,
                    on_wait=None if quiet else LeaseProgress(client),
                    on_lost=lambda _: None,  # the command reports a loss, or else this block's end
                ) as lease:
                    # A temporary server's jobs and leases end with it, so there is no use waiting.
                    be_patient(client, None if hosted else reconnect_timeout)
                    status = work(client, lease, hosted, may_retry=retry < retries)
                break
            except _Reclaimed as loss:
                output.remark(f"{loss}; running it again (retry {retry + 1} of {retries})")
    raise typer.Exit(status)


class _Reclaimed(Exception):
    """The provider took the job's node back, and the job can be run again."""


def _raise_if_reclaimed(
    client: Client, lease: ActiveLease, stdin: KeptInput, error: APIError
) -> None:
    """Only the job's record decides, since any other loss may hide the command's own result."""
    jobs = client.jobs(node=lease.nodes[0].id)
    if not any(job.reclaimed for job in jobs):
        return
    if stdin.rewind():
        raise _Reclaimed(str(error))
    limit = format_size(limits.REPLAYED_INPUT_BYTES)
    output.remark(f"the job is not run again, because its input was larger than {limit}")


def _describe(others: Sequence[Node]) -> dict[str, str]:
    """Return the variables that tell a command about the lease's other nodes."""
    return {
        "NODEYARD_PEERS": " ".join(map(_address, others)),
        "NODEYARD_PEER_NODES": " ".join(node.id for node in others),
    }


def _address(node: Node) -> str:
    """Return the address at which the lease's other nodes reach this one."""
    link = node.connection
    if link and link.type == "local":
        return "127.0.0.1"
    return (link and (link.details.get("lease_address") or link.address)) or "-"


def _split(item: str, *, is_here: bool) -> tuple[str, str]:
    """Read SOURCE[:TARGET]. A source with a colon in its name needs a target."""
    source, colon, destination = item.rpartition(":")
    if not colon or (is_here and os.path.exists(item)):
        source, destination = item, "."
    if not source or not destination:
        raise BadInput(f"{quote(item)} is not SOURCE or SOURCE:TARGET")
    if is_here and not os.path.exists(source):
        raise BadInput(f"--copy-in: there is no file or directory {quote(source)}")
    return source, destination


def _download(client: Client, node_id: str, downloads: list[tuple[str, str]]) -> bool:
    """Copy out as many paths as possible, and return whether all of them succeeded."""
    complete = True
    for source, destination in downloads:
        try:
            client.copy_out(node_id, source, destination)
        except CommandFailed as error:
            output.remark(str(error))
            complete = False
    return complete
