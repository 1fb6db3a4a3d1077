"""`nodeyard host`."""

import time
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import BadInput, Failure
from nodeyard.cli.host_tree import natural
from nodeyard.cli.options import AsJson, States, duration_option, group
from nodeyard.client import Client, Host
from nodeyard.util.text import listed, plural
from nodeyard.util.units import format_amount, parse_duration

app = group()

Name = Annotated[str, typer.Argument(metavar="HOST")]
Provider = Annotated[str | None, typer.Option(metavar="NAME", help="The host's provider.")]

_POLL_SECONDS = 0.3


@app.remote_command("list")
def list_hosts(
    client: Client, provider: Provider = None, states: States = None, as_json: AsJson = False
) -> None:
    """List the hosts that providers report, with their state and used capacity."""
    hosts = client.hosts(provider=provider, states=states or ())
    if as_json:
        output.print_items(hosts)
        return
    output.table(
        ("HOST", "PROVIDER", "STATE", "ZONE", "RACK", "NODES", "USED", "REASON"),
        (
            (h.name, h.provider, h.state, h.zone, h.rack, len(h.nodes), _used(h), _reason(h))
            for h in sorted(hosts, key=lambda host: (host.provider, natural(host.name)))
        ),
        empty="No hosts.",
    )


@app.remote_command()
def disable(
    client: Client,
    name: Name,
    reason: Annotated[str | None, typer.Option(help="Shown with the host.")] = None,
    evacuate: Annotated[
        bool, typer.Option("--evacuate", help="Also move stacks' members off it.")
    ] = False,
    replace: Annotated[
        bool,
        typer.Option("--replace", help="Replace members that cannot be live-migrated."),
    ] = False,
    wait: Annotated[bool, typer.Option(help="Wait until the members have moved.")] = True,
    timeout: Annotated[str, duration_option("How long to wait.", "--timeout")] = "30m",
    provider: Provider = None,
    as_json: AsJson = False,
) -> None:
    """Stop placing new nodes on a host, while its leased nodes stay until their leases end."""
    if replace and not evacuate:
        raise BadInput("--replace needs --evacuate")
    host = client.disable_host(
        name, provider=provider, reason=reason, evacuate=evacuate, replace=replace
    )
    if evacuate and wait:
        host = _await_evacuation(client, host, timeout)
    left = f"It still has {plural(len(host.nodes), 'node')}: {listed(host.nodes)}."
    output.result(
        host, as_json, f"Host {name} is disabled. {left if host.nodes else 'It is empty.'}"
    )
    if evacuate and wait and host.members:
        obstacle = host.obstacle or f"{timeout} have passed"
        raise Failure(
            f"{listed(host.members)} did not leave it, and the server keeps trying: {obstacle}"
        )


@app.remote_command()
def enable(client: Client, name: Name, provider: Provider = None, as_json: AsJson = False) -> None:
    """Put a disabled host back into service."""
    host = client.enable_host(name, provider=provider)
    still = f", but is {host.closed}" if host.closed else ""
    output.result(host, as_json, f"Host {name} is enabled{still}.")


@app.remote_command()
def heartbeat(client: Client, name: Name, provider: Provider = None) -> None:
    """Send a heartbeat that tells the server that a host is alive."""
    client.send_heartbeat(name, provider=provider)


def _await_evacuation(client: Client, host: Host, timeout: str) -> Host:
    """Wait until the host's stack members have left, cannot leave, or the timeout passes."""
    deadline = time.monotonic() + parse_duration(timeout)
    while not host.obstacle and _is_emptying(client, host) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        host = client.get_host(host.name, provider=host.provider)
    return client.get_host(host.name, provider=host.provider) if not host.members else host


def _is_emptying(client: Client, host: Host) -> bool:
    """Deleting nodes count too, since a delete cannot finish on a host that is switched off."""
    if host.members or not host.nodes or host.state != "alive":
        return bool(host.members)
    return any(node.id in host.nodes for node in client.nodes(states=["deleting"]))


def _used(host: Host) -> str:
    return ", ".join(
        f"{format_amount(name, each.ours + each.foreign)}/{format_amount(name, each.usable)} {name}"
        for name, each in host.resources.items()
    )


def _reason(host: Host) -> str | None:
    if host.disabled:
        emptied = "evacuating" if host.members else "evacuated"
        return f"{emptied if host.evacuating else 'disabled'}: {host.disabled}"
    return host.closed if host.closed != host.state else None
