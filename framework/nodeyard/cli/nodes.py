"""`nodeyard node`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from nodeyard.cli import output, shell, terminal
from nodeyard.cli.failures import OWN_FAILURE
from nodeyard.cli.options import AsJson, OfTenant, States, duration_option, group, targeted
from nodeyard.client import Client, Node
from nodeyard.units import format_amount

app = group()

NodeId = Annotated[str, typer.Argument(metavar="NODE")]


def node_table(nodes: Iterable[Node]) -> None:
    output.table(
        ("NODE", "STATE", "TENANT", "LABEL", "PROVIDER", "HOST", "ADDRESS", "AGE", "REASON"),
        (
            (
                node.id,
                node.state,
                node.tenant,
                node.label,
                node.provider,
                node.host,
                node.connection.address if node.connection else None,
                output.age(node.created_at),
                node.reason,
            )
            for node in nodes
        ),
        empty="No nodes.",
        unless_dull=["TENANT", "HOST"],
    )


@app.command("list")
@targeted()
def list_nodes(
    client: Client,
    states: States = None,
    provider: Annotated[str | None, typer.Option(help="Only those of this provider.")] = None,
    label: Annotated[str | None, typer.Option(help="Only those of this label.")] = None,
    tenant: OfTenant = None,
    as_json: AsJson = False,
) -> None:
    """List live nodes."""
    nodes = client.nodes(states=states or (), provider=provider, label=label, tenant=tenant)
    (output.print_items if as_json else node_table)(nodes)


@app.command()
@targeted()
def show(client: Client, node_id: NodeId, as_json: AsJson = False) -> None:
    """Show a node."""
    node = client.get_node(node_id)
    if as_json:
        output.print_json(node.json)
        return
    reach: dict[str, object] = {}
    if link := node.connection:
        reach = {"Connection": link.type, "Address": link.address, "Port": link.port}
        reach |= {"User": link.user} | {
            key.capitalize(): text for key, text in link.details.items()
        }
    output.fields(
        ("Node", node.id),
        ("State", f"{node.state} ({node.reason})"),
        ("Label", node.label),
        ("Provider", node.provider),
        ("Lease", node.lease),
        ("Tenant", node.tenant),
        ("Instance", node.instance_id),
        ("Image", node.image),
        ("Zone", node.zone),
        ("Host", node.host),
        *reach.items(),
        ("Cost", ", ".join(f"{name} {format_amount(name, n)}" for name, n in node.cost.items())),
        ("Created", output.local_time(node.created_at)),
        ("Hold ends", output.time_left(node.hold.expires_at) if node.hold else None),
    )


@app.command("exec", cls=terminal.TakesCommand)
@targeted(OWN_FAILURE)
def execute(
    client: Client,
    node_id: NodeId,
    command: terminal.CommandArgument,
    env: terminal.EnvOption = None,
) -> None:
    """Run a command on a leased or held node.

    Exits with the command's status, or with 125 if Nodeyard itself fails.
    """
    terminal.check_whole(command)
    raise typer.Exit(terminal.Attachment().run(client, node_id, command, terminal.environment(env)))


@app.command()
@targeted(OWN_FAILURE)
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
    """Open a shell on a leased or held node, with a key that is made for the occasion."""
    terminal.check_whole(command or [])
    raise typer.Exit(shell.open_shell(client, node_id, command or [], identity or []))


@app.command()
@targeted()
def console(client: Client, node_id: NodeId, as_json: AsJson = False) -> None:
    """Print a node's console log. That of a failed boot outlives the node."""
    log = client.node_console(node_id)
    if as_json:
        output.print_json(log.json)
    else:
        output.say_lines(log.text)


@app.command()
@targeted()
def credential(
    client: Client,
    node_id: NodeId,
    ttl: Annotated[str, duration_option("About how long it lasts.", "--ttl")] = "1h",
    as_json: AsJson = False,
) -> None:
    """Print an expiring secret for a leased or held node, such as a namespace's kubeconfig."""
    made = client.node_credential(node_id, ttl=ttl)
    if as_json:
        output.print_json(made.json)
    elif sys.stdout.isatty():
        output.say_lines(made.content)
    else:
        sys.stdout.write(made.content)


@app.command()
@targeted()
def hold(
    client: Client,
    node_id: NodeId,
    reason: Annotated[str, typer.Option(help="Why, for whoever finds it.")],
    duration: Annotated[str, duration_option("How long it lasts.", "--ttl", "--for")] = "1h",
    as_json: AsJson = False,
) -> None:
    """Keep a node for debugging, past the end of its lease."""
    node = client.hold_node(node_id, reason=reason, ttl=duration)
    output.result(node, as_json, f"Node {node.id} {output.held_for(node)}.")


@app.command()
@targeted()
def delete(client: Client, node_id: NodeId, as_json: AsJson = False) -> None:
    """Delete a node, in any state. A lease that is using it fails."""
    node = client.delete_node(node_id)
    output.result(node, as_json, f"Node {node.id} is being deleted.")


@app.command()
@targeted()
def forget(client: Client, node_id: NodeId, as_json: AsJson = False) -> None:
    """Drop a node's record without waiting for its provider."""
    client.forget_node(node_id)
    if as_json:
        output.print_json({"id": node_id, "forgotten": True})
    else:
        output.say(f"{node_id} is forgotten. Anything that is left of it is swept as a leak.")
