"""`nodeyard run`: lease, run, release."""

import os
import uuid
from typing import Annotated

import typer

from nodeyard.cli import holds, temporary_server, terminal
from nodeyard.cli.failures import OWN_FAILURE, BadInput, interrupt_on_signals
from nodeyard.cli.options import (
    OnHost,
    Priority,
    QueueTimeout,
    Quiet,
    Target,
    duration_option,
    targeted,
)
from nodeyard.cli.output import remark
from nodeyard.cli.progress import LeaseProgress
from nodeyard.client import Client, CommandFailed
from nodeyard.util.state_files import RUN_KEY_PREFIX
from nodeyard.util.text import printable, quote, shorten

_Paths = list[str] | None


@targeted(OWN_FAILURE)
def run(
    target: Target,
    label: Annotated[str, typer.Argument(metavar="LABEL", help="The kind of node.")],
    command: terminal.CommandArgument,
    env: terminal.EnvOption = None,
    copy_in: Annotated[
        _Paths,
        typer.Option(metavar="HERE[:THERE]", help="Copy a file or directory to the node first."),
    ] = None,
    copy_out: Annotated[
        _Paths,
        typer.Option(metavar="THERE[:HERE]", help="Copy a path back, even if the command fails."),
    ] = None,
    hold_on_failure: Annotated[
        bool, typer.Option("--hold-on-failure", help="Keep the node if the command fails.")
    ] = False,
    hold_for: holds.HoldFor = "1h",
    ttl: Annotated[str, duration_option("How long the node outlives a killed `run`.")] = "2m",
    priority: Priority = None,
    queue_timeout: QueueTimeout = None,
    host: OnHost = None,
    quiet: Quiet = False,
) -> None:
    """Lease a node, run a command on it, and release it.

    Exits with the command's status, or with 125 if Nodeyard itself fails.
    With -c and no server running, it hosts one for this command.
    """
    terminal.check_complete(command)
    variables, attachment = terminal.environment(env), terminal.Attachment()
    uploads = [_split(item, is_here=True) for item in copy_in or ()]
    downloads = [_split(item, is_here=False) for item in copy_out or ()]
    interrupt_on_signals()
    with (
        temporary_server.client_for(target) as (client, hosted),
        client.lease(
            label,
            key=f"{RUN_KEY_PREFIX}{uuid.uuid4()}",
            ttl=ttl,
            priority=priority,
            queue_timeout=queue_timeout,
            host=host,
            on_wait=None if quiet else LeaseProgress(client),
            on_lost=lambda _: None,  # a loss ends the command, which reports it
        ) as lease,
    ):
        node_id = lease.node.id
        for source, destination in uploads:
            client.copy_in(node_id, source, destination)
        status = attachment.run(client, node_id, command, variables)
        if status and hold_on_failure and not attachment.stopped:
            # Name only the program, because its arguments may hold secrets and the reason is
            # logged.
            program = shorten(printable(command[0]), 200)
            reason = f"{program} exited with status {status}"
            holds.hold(client, target, node_id, reason, hold_for, hosted=hosted)
        if not _download(client, node_id, downloads):
            status = status or OWN_FAILURE
    raise typer.Exit(status)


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
            remark(str(error))
            complete = False
    return complete
