"""The commands of `nodeyard node` for working on a node."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from nodeyard.cli import terminal
from nodeyard.cli.failures import OWN_FAILURE, BadInput, interrupt_on_signals
from nodeyard.cli.options import (
    Exclude,
    GitIgnore,
    Group,
    NodeId,
    ReconnectTimeout,
    Timeout,
    be_patient,
)
from nodeyard.client import Client
from nodeyard.util.text import quote

# `$SHELL` is missing in a pod, and is `nologin` for some accounts.
_LOGIN_SHELL = """
case ${SHELL##*/} in "" | nologin | false) ;; *) exec "$SHELL" -l ;; esac
command -v bash >/dev/null && exec bash -l
exec sh -l
"""
_ON_NODE = re.compile(r"([A-Za-z0-9][A-Za-z0-9_.-]*):(.*)", re.DOTALL)


def add_commands(app: Group) -> None:
    app.remote_command("shell", OWN_FAILURE)(shell)
    app.remote_command("exec", OWN_FAILURE, cls=terminal.TakesCommand)(execute)
    app.remote_command("cp")(copy)
    app.remote_command("forward")(forward)
    app.remote_command("ssh", OWN_FAILURE)(ssh)
    app.remote_command("proxy", OWN_FAILURE)(proxy)


def shell(client: Client, node_id: NodeId, env: terminal.EnvOption = None) -> None:
    """Open a shell on a leased or held node, through the server."""
    # As with ssh, piped input gets no terminal, in which the shell could miss the input's end.
    attachment, argv = terminal.Attachment(tty=os.isatty(0)), ["sh", "-c", _LOGIN_SHELL]
    raise typer.Exit(attachment.run(client, node_id, argv, terminal.environment(env)))


def execute(
    client: Client,
    node_id: NodeId,
    command: terminal.CommandArgument,
    env: terminal.EnvOption = None,
    tty: terminal.TtyOption = False,
    timeout: Timeout = None,
    reconnect_timeout: ReconnectTimeout = "10m",
) -> None:
    """Run a command on a leased or held node.

    Exits with the command's status, with 124 after --timeout, or with 125 if Nodeyard itself fails.
    """
    terminal.check_complete(command)
    be_patient(client, reconnect_timeout)
    attachment = terminal.Attachment(tty=tty, timeout=timeout)
    raise typer.Exit(attachment.run(client, node_id, command, terminal.environment(env)))


def copy(
    client: Client,
    paths: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE... TARGET", help="One side is written as NODE:PATH."),
    ],
    exclude: Exclude = None,
    gitignore: GitIgnore = False,
) -> None:
    """Copy files or directories to or from a leased or held node, as `cp -r` would."""
    *sources, (to_node, target) = map(_place, paths)
    if not sources or any(bool(node) == bool(to_node) for node, _ in sources):
        raise BadInput("give a source and a target, of which exactly one is NODE:PATH")
    if (exclude or gitignore) and not to_node:
        raise BadInput("--exclude and --gitignore apply only to a copy to a node")
    for _, source in sources if to_node else ():
        if not os.path.exists(source):
            raise BadInput(f"there is no file or directory {quote(source)}")
    target = target.rstrip("/") + "/" if len(sources) > 1 else target
    interrupt_on_signals()
    for from_node, source in sources:
        if to_node:
            client.copy_in(to_node, source, target, exclude=exclude or (), gitignore=gitignore)
        else:
            client.copy_out(from_node, source, target)


def forward(
    client: Client,
    node_id: NodeId,
    ports: Annotated[
        list[str], typer.Argument(metavar="LOCAL:REMOTE", help="With LOCAL 0, any free port.")
    ],
) -> None:
    """Forward ports of 127.0.0.1 here to ports of a leased or held node, through the server."""
    from nodeyard.cli import forwarding

    forwarding.forward(client, node_id, ports)


def ssh(
    client: Client,
    node_id: NodeId,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="COMMAND", help="After --, in place of a shell.")
    ] = None,
    identity: Annotated[
        list[Path] | None,
        typer.Option("--identity", "-i", metavar="FILE", help="A private key for the jump host."),
    ] = None,
) -> None:
    """Log in to a leased or held node directly, with your own ssh and a temporary key."""
    from nodeyard.cli import shell  # not at the top, so that the other commands start sooner

    terminal.check_complete(command or [])
    raise typer.Exit(shell.open_shell(client, node_id, command or [], identity or []))


def proxy(client: Client, node_id: NodeId) -> None:
    """Connect stdin and stdout to a node's SSH server. `ssh-config` uses it as a ProxyCommand."""
    interrupt_on_signals()
    with client.connect(node_id, "ssh") as connection:
        write = partial(terminal.write_all, 1)
        connection.communicate(terminal.read_input(), write, write)


def _place(text: str) -> tuple[str, str]:
    """Read NODE:PATH, or a local path, whose node is empty."""
    found = _ON_NODE.fullmatch(text)
    return (found[1], found[2] or ".") if found else ("", text)
