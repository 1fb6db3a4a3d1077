"""`nodeyard host`."""

import time
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.drawing import natural
from nodeyard.cli.failures import BadInput, Failure
from nodeyard.cli.options import AsJson, States, duration_option, group, targeted
from nodeyard.client import Client, Host
from nodeyard.text import listed, plural
from nodeyard.units import format_amount, parse_duration

app = group()

Name = Annotated[str, typer.Argument(metavar="HOST")]
Provider = Annotated[str | None, typer.Option(metavar="NAME", help="Only of this provider.")]

_LOOK_SECONDS = 0.3


@app.command("list")
@targeted()
def list_hosts(
    client: Client, provider: Provider = None, states: States = None, as_json: AsJson = False
) -> None:
    """List the hosts of the providers whose inventory is in use."""
    hosts = client.hosts(provider=provider, states=states or ())
    if as_json:
        output.print_items(hosts)
        return
    hosts = iter(sorted(hosts, key=lambda host: (host.provider, natural(host.name))))
    output.table(
        ("HOST", "PROVIDER", "STATE", "ZONE", "RACK", "NODES", "USED", "REASON"),
        (
            (h.name, h.provider, h.state, h.zone, h.rack, len(h.nodes), _used(h), _reason(h))
            for h in hosts
        ),
        empty="No hosts.",
    )


@app.command()
@targeted()
def disable(
    client: Client,
    name: Name,
    reason: Annotated[str | None, typer.Option(help="Shown with the host.")] = None,
    evacuate: Annotated[
        bool, typer.Option("--evacuate", help="Also move stacks' members off it.")
    ] = False,
    replace: Annotated[
        bool,
        typer.Option("--replace", help="Give new nodes to those that cannot move live."),
    ] = False,
    wait: Annotated[bool, typer.Option(help="Wait until they have left.")] = True,
    timeout: Annotated[str, duration_option("How long to wait.", "--timeout")] = "30m",
    provider: Provider = None,
    as_json: AsJson = False,
) -> None:
    """Give a host nothing new. Leased nodes stay on it until their leases end."""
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
            f"{listed(host.members)} did not leave it, and the server goes on: {obstacle}"
        )


@app.command()
@targeted()
def enable(client: Client, name: Name, provider: Provider = None, as_json: AsJson = False) -> None:
    """Put a disabled host back into service."""
    host = client.enable_host(name, provider=provider)
    still = f", but is {host.closed}" if host.closed else ""
    output.result(host, as_json, f"Host {name} is enabled{still}.")


@app.command()
@targeted()
def heartbeat(client: Client, name: Name, provider: Provider = None) -> None:
    """Say that a host is alive."""
    client.send_heartbeat(name, provider=provider)


def _await_evacuation(client: Client, host: Host, timeout: str) -> Host:
    """Return the host once its members have left, or cannot."""
    give_up = time.monotonic() + parse_duration(timeout)
    while not host.obstacle and _is_emptying(client, host) and time.monotonic() < give_up:
        time.sleep(_LOOK_SECONDS)
        host = client.get_host(host.name, provider=host.provider)
    return client.get_host(host.name, provider=host.provider) if not host.members else host


def _is_emptying(client: Client, host: Host) -> bool:
    """The old nodes count too, since a delete cannot end once the host is switched off."""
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
