"""`nodeyard ssh-config`: entries with which OpenSSH reaches nodes through the server."""

import hashlib
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import Failure
from nodeyard.cli.options import Target, targeted
from nodeyard.cli.shell import make_key
from nodeyard.client import APIError, Client, Node, NodeyardError
from nodeyard.util import openssh, state_files

_NODE_ID = re.compile(r"n-[a-z0-9]+-[0-9]+")
_ALIAS = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")


@targeted()
def ssh_config(
    target: Target,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NODE", help="Nodes or leases. Default: all that you have leased."),
    ] = None,
) -> None:
    """Print entries for ~/.ssh/config, so that ssh, scp, rsync and editors reach your nodes.

    Each node gets a key of its own, which is installed on it.
    """
    with target.connect() as client:
        folder = _folder(client)
        is_complete = True
        nodes = _named(client, names) if names else _own(client)
        for node, alias in nodes:
            try:
                print(_entry(client, target, node, alias, folder), flush=True)
            except (Failure, NodeyardError) as error:
                output.remark(f"node {node.id} is left out: {error}")
                is_complete = False
        _remove_old_keys(client, folder)
    if not nodes:
        output.remark("you have leased no node that has SSH")
    elif target.token:
        output.remark("the entries hold no token, so set NODEYARD_TOKEN where you run ssh")
    raise typer.Exit(0 if is_complete else 1)


def _own(client: Client) -> list[tuple[Node, str | None]]:
    me = client.whoami().name
    return [
        (node, lease.name if len(lease.nodes) == 1 else None)
        for lease in client.leases(states=("active", "failed"))
        if lease.created_by == me and lease.ended_at is None
        for node in lease.nodes
        if node.connection and node.connection.type == "ssh"
    ]


def _named(client: Client, names: list[str]) -> list[tuple[Node, str | None]]:
    found: list[tuple[Node, str | None]] = []
    for name in names:
        if _NODE_ID.fullmatch(name):
            found.append((client.get_node(name), None))
        elif (lease := client.get_lease(name)).nodes:
            found += [(node, lease.name if len(lease.nodes) == 1 else None) for node in lease.nodes]
        else:
            raise Failure(f"lease {name} has no node; it is {lease.state}: {lease.reason}")
    return found


def _folder(client: Client) -> Path:
    """Return the directory for the keys of this server and this token."""
    owner = f"{client.status().installation} {client.whoami().name}"
    name = hashlib.sha256(owner.encode()).hexdigest()[:16]
    return state_files.default_state_dir() / "ssh" / name


def _entry(client: Client, target: Target, node: Node, alias: str | None, folder: Path) -> str:
    if node.connection is None or node.connection.type != "ssh":
        raise Failure(f"it has no SSH; try `nodeyard node shell {node.id}`")
    if not _NODE_ID.fullmatch(node.id) or not _ALIAS.fullmatch(alias or node.id):
        raise Failure("its name cannot be used in an SSH config")
    try:
        hop = openssh.Hop.of(node.connection)
    except ValueError as error:
        raise Failure(f"its connection cannot be used: {error}") from None
    key, known_hosts = folder / node.id / "key", folder / node.id / "known_hosts"
    for directory in reversed(key.parents[:4]):
        directory.mkdir(0o700, parents=True, exist_ok=True)
    public = key.with_suffix(".pub")
    client.add_ssh_keys(node.id, [public.read_text() if public.exists() else make_key(key)])
    if hop.host_keys:
        known_hosts.write_text("".join(f"{line}\n" for line in openssh.known_hosts(hop.host_keys)))
    proxy = [
        sys.executable,
        "-P",
        "-m",
        "nodeyard",
        *_server_options(target),
        "node",
        "proxy",
        node.id,
    ]
    settings = {
        "HostName": node.id,
        "User": hop.user,
        "ProxyCommand": shlex.join(proxy).replace("%", "%%"),
        "IdentityFile": openssh.config_path(key),
        # On a shared machine, another key might log in outside the node.
        "IdentitiesOnly": "yes",
        # A host certificate must list this name.
        "HostKeyAlias": hop.address,
        "UserKnownHostsFile": openssh.config_path(known_hosts),
        "GlobalKnownHostsFile": os.devnull,
        "StrictHostKeyChecking": "yes" if hop.host_keys else "accept-new",
        "UpdateHostKeys": "no",
    }
    lines = [f"Host {alias} {node.id}" if alias else f"Host {node.id}"]
    if not hop.host_keys:
        lines.append(
            "    # Its provider gives no host key, so the first one that ssh sees is kept."
        )
    lines += [f"    {name} {value}" for name, value in settings.items() if value]
    return "\n".join(lines) + "\n"


def _server_options(target: Target) -> list[str]:
    """An editor may run ssh without this shell's variables, so their values are written out."""
    config = target.config and str(target.config.absolute())
    url = target.url or (None if config else os.environ.get("NODEYARD_URL"))
    ca = target.ca or os.environ.get("NODEYARD_CA")
    options = {"-c": config, "--url": url, "--ca": ca and os.path.abspath(ca)}
    return [word for name, value in options.items() if value for word in (name, value)]


def _remove_old_keys(client: Client, folder: Path) -> None:
    for directory in folder.glob("n-*"):
        try:
            client.get_node(directory.name)
        except APIError as error:
            if error.code == "not-found":
                shutil.rmtree(directory, ignore_errors=True)
