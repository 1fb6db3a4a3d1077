"""`nodeyard node`."""

import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from nodeyard.cli import node_work, output
from nodeyard.cli.options import AsJson, NodeId, OfTenant, States, duration_option, group
from nodeyard.client import Client, Hold, Node, Notice
from nodeyard.client.hold_text import end_of, held_for
from nodeyard.util.text import notice_text
from nodeyard.util.units import format_amount

app = group()


def node_table(nodes: Iterable[Node], as_json: bool = False) -> None:
    output.listing(
        nodes, _row, "No nodes.", as_json, optional=["TENANT", "VARIANT", "PRICE", "HOST"]
    )


def _notice(notice: Notice) -> str:
    return notice_text(notice.reason, output.local_time(notice.at) if notice.at else None)


def _row(node: Node) -> output.Row:
    return {
        "NODE": node.id,
        "STATE": f"{node.state}, stopped" if node.instance_state == "stopped" else node.state,
        "TENANT": node.tenant,
        "LABEL": node.label,
        "PROVIDER": node.provider,
        "VARIANT": node.variant,
        "PRICE": output.price(node.price),
        "HOST": node.host,
        "ADDRESS": node.connection.address if node.connection else None,
        "AGE": output.age(node.created_at),
        "REASON": node.reason,
    }


@app.remote_command("list")
def list_nodes(
    client: Client,
    states: States = None,
    provider: Annotated[str | None, typer.Option(help="Only those of this provider.")] = None,
    label: Annotated[str | None, typer.Option(help="Only those of this label.")] = None,
    tenant: OfTenant = None,
    as_json: AsJson = False,
) -> None:
    """List the nodes that currently exist."""
    nodes = client.nodes(states=states or (), provider=provider, label=label, tenant=tenant)
    node_table(nodes, as_json)


@app.remote_command()
def show(client: Client, node_id: NodeId, as_json: AsJson = False) -> None:
    """Show a node's state, lease and connection details."""
    node = client.get_node(node_id)
    if as_json:
        output.print_json(node)
        return
    access: dict[str, object] = {}
    if link := node.connection:
        access = {"Connection": link.type, "Address": link.address, "Port": link.port}
        access["User"] = link.user
        access |= {key.capitalize(): text for key, text in link.details.items()}
    output.fields(
        ("Node", node.id),
        ("State", f"{node.state} ({node.reason})"),
        ("Label", node.label),
        ("Provider", node.provider),
        ("Variant", node.variant),
        ("Price", output.price(node.price)),
        ("Notice", node.notice and _notice(node.notice)),
        ("Lease", node.lease),
        ("Tenant", node.tenant),
        ("Instance", node.instance_id),
        ("Instance state", node.instance_state),
        ("Image", node.image),
        ("Zone", node.zone),
        ("Host", node.host),
        *access.items(),
        ("Cost", ", ".join(f"{name} {format_amount(name, n)}" for name, n in node.cost.items())),
        ("Created", output.local_time(node.created_at)),
        ("Hold ends", node.hold and _hold_end(node.hold)),
    )


node_work.add_commands(app)


@app.remote_command()
def console(client: Client, node_id: NodeId, as_json: AsJson = False) -> None:
    """Print a node's console log, which is kept after a failed boot."""
    log = client.node_console(node_id)
    if as_json:
        output.print_json(log)
    else:
        output.say_lines(log.text)


@app.remote_command()
def credential(
    client: Client,
    node_id: NodeId,
    ttl: Annotated[str, duration_option("About how long it lasts.", "--ttl")] = "1h",
    as_json: AsJson = False,
) -> None:
    """Print an expiring secret for a leased or held node, such as a namespace's kubeconfig."""
    made = client.node_credential(node_id, ttl=ttl)
    if as_json:
        output.print_json(made)
    elif sys.stdout.isatty():
        output.say_lines(made.content)
    else:
        sys.stdout.write(made.content)


@app.remote_command()
def hold(
    client: Client,
    node_id: NodeId,
    reason: Annotated[str, typer.Option(help="Why the node is held. Other users see this.")],
    duration: Annotated[str, duration_option("How long, from now.", "--ttl", "--for")] = "1h",
    as_json: AsJson = False,
) -> None:
    """Keep a node for debugging, even after its lease ends.

    A hold can be extended, but it is never shortened.
    """
    earlier = client.get_node(node_id).hold
    node = client.hold_node(node_id, reason=reason, ttl=duration)
    assert node.hold
    old_end = end_of(earlier or node.hold)
    before = f" It was held until {old_end}." if old_end != end_of(node.hold) else ""
    output.result(node, as_json, f"Node {node.id} {held_for(node.hold)}.{before}")
    if node.hold.warning:
        output.remark(node.hold.warning)


@app.remote_command()
def delete(client: Client, node_id: NodeId, as_json: AsJson = False) -> None:
    """Delete a node in any state, which fails the lease that is using it."""
    node = client.delete_node(node_id)
    output.result(node, as_json, f"Node {node.id} is being deleted.")


@app.remote_command()
def forget(client: Client, node_id: NodeId, as_json: AsJson = False) -> None:
    """Remove a node's record without waiting for its provider to delete the instance."""
    client.forget_node(node_id)
    output.result({"id": node_id, "forgotten": True}, as_json, f"{node_id} is forgotten.")
    if not as_json:
        output.remark("once its lease has ended, any provider that lists its instance deletes it")


def _hold_end(hold: Hold) -> str:
    if hold.unconfirmed:
        return "not until it is confirmed, since it comes from a backup"
    return f"{output.time_left(hold.expires_at)}, at {end_of(hold)}"
