"""`nodeyard lease`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import BadInput, Failure, interrupt_on_signals
from nodeyard.cli.nodes import node_table
from nodeyard.cli.options import (
    AsJson,
    Metadata,
    OfTenant,
    OnHost,
    Priority,
    QueueTimeout,
    Quiet,
    States,
    duration_option,
    group,
    label_counts,
    pairs,
)
from nodeyard.cli.progress import LeaseProgress
from nodeyard.client import Client, Lease
from nodeyard.util import limits
from nodeyard.util.text import decode, lease_outcome

app = group()

LeaseId = Annotated[str, typer.Argument(metavar="LEASE")]


@app.remote_command()
def create(
    client: Client,
    labels: Annotated[list[str], typer.Argument(metavar="LABEL[:COUNT]")],
    name: Annotated[
        str | None, typer.Option(help="A name to use in place of its id, or its only node's.")
    ] = None,
    ttl: Annotated[str | None, duration_option("How long the lease lasts unless renewed.")] = None,
    priority: Priority = None,
    queue_timeout: QueueTimeout = None,
    host: OnHost = None,
    key: Annotated[str | None, typer.Option(help="The same key returns the same lease.")] = None,
    ssh_key: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Public keys to install.")
    ] = None,
    metadata: Metadata = None,
    same_provider: Annotated[
        bool,
        typer.Option(
            "--same-provider/--any-provider", help="Whether all nodes come from one provider."
        ),
    ] = True,
    wait: Annotated[bool, typer.Option(help="Wait until it is active.")] = True,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Lease nodes until you release them, or until the ttl passes without a renewal."""
    nodes = label_counts(labels)
    terms: dict[str, Any] = {
        "name": name,
        "ttl": ttl,
        "priority": priority,
        "queue_timeout": queue_timeout,
        "key": key,
        "host": host,
        "same_provider": same_provider,
        "ssh_keys": [line for path in ssh_key or () for line in public_keys(path)],
        "metadata": pairs(metadata, "--metadata"),
    }
    if wait:
        interrupt_on_signals()
        lease = client.acquire(nodes, on_wait=None if quiet else LeaseProgress(client), **terms)
    else:
        lease = client.create_lease(nodes, **terms)
    _show(lease, as_json)
    if lease.state not in ("pending", "active"):
        raise Failure(lease_outcome(lease.id, lease.state, lease.reason))


@app.remote_command("list")
def list_leases(
    client: Client,
    states: States = None,
    tenant: OfTenant = None,
    show_all: Annotated[
        bool, typer.Option("--all", "-a", help="Also those that ended in the last day.")
    ] = False,
    mine: Annotated[bool, typer.Option("--mine", help="Only those that this token made.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the leases that are waiting for nodes or have not yet given them back."""
    if states or show_all:
        leases = list(client.leases(states=states or (), tenant=tenant))
    else:
        candidates = client.leases(states=("pending", "active", "failed"), tenant=tenant)
        leases = [lease for lease in candidates if lease.ended_at is None]
    if mine:
        name = client.whoami().name
        leases = [lease for lease in leases if lease.created_by == name]
    lease_table(leases, as_json)


def lease_table(leases: Iterable[Lease], as_json: bool = False) -> None:
    output.listing(leases, _row, "No leases.", as_json, optional=["NAME", "TENANT"])


def _row(lease: Lease) -> output.Row:
    return {
        "LEASE": lease.id,
        "NAME": lease.name,
        "STATE": lease.state,
        "TENANT": lease.tenant,
        "BY": lease.created_by,
        "NODES": _requested(lease),
        "PRIORITY": lease.priority,
        "AGE": output.age(lease.created_at),
        "EXPIRES": _expiry(lease),
        "REASON": lease.reason,
    }


@app.remote_command()
def show(client: Client, lease_id: LeaseId, as_json: AsJson = False) -> None:
    """Show a lease and its nodes."""
    _show(client.get_lease(lease_id), as_json)


@app.remote_command()
def renew(
    client: Client,
    lease_id: LeaseId,
    ttl: Annotated[str | None, duration_option("A new ttl. Default: the current one.")] = None,
    as_json: AsJson = False,
) -> None:
    """Renew a lease, so that its ttl counts from now."""
    lease = client.renew(lease_id, ttl=ttl)
    expiry = f"expires {_expiry(lease)}" if lease.expires_at else "is still pending"
    output.result(lease, as_json, f"Lease {lease.id} {expiry}.")
    if lease.state == "failed":
        rest = "keeps its other nodes" if lease.nodes else "has no nodes left"
        output.remark(f"{lease.reason}; the lease {rest}")


@app.remote_command()
def release(client: Client, lease_id: LeaseId, as_json: AsJson = False) -> None:
    """Release a lease's nodes, or cancel the lease if it is still pending."""
    lease = client.release(lease_id)
    outcome = f"is {lease.state}"
    if lease.state == "failed":  # a failed lease keeps that state after its release
        outcome = f"is released. It had failed earlier: {lease.reason}"
    output.result(lease, as_json, f"Lease {lease.id} {outcome}.")


def public_keys(path: Path) -> list[str]:
    most = limits.SSH_KEYS * limits.SSH_KEY_LENGTH
    try:
        with path.open("rb") as file:
            content = file.read(most + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    text = decode(content)
    if "PRIVATE KEY" in text or "PuTTY-User-Key-File" in text:
        raise BadInput(f"{path} is a private key; give the public one, which ends in .pub")
    keys = [line for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]
    if not keys or len(content) > most:
        raise BadInput(f"{path} must hold from 1 to {limits.SSH_KEYS} public keys")
    return keys


def _requested(lease: Lease) -> str:
    return ",".join(f"{label}:{count}" for label, count in lease.requested.items())


def _expiry(lease: Lease) -> str | None:
    if lease.unconfirmed:
        return "unconfirmed"
    return output.time_left(lease.expires_at) if lease.expires_at and not lease.ended_at else None


def _show(lease: Lease, as_json: bool) -> None:
    if as_json:
        output.print_json(lease)
        return
    output.fields(
        ("Lease", lease.id),
        ("Name", lease.name),
        ("State", f"{lease.state} ({lease.reason})"),
        ("Tenant", lease.tenant),
        ("Asked by", lease.created_by),
        ("Asked for", _requested(lease)),
        ("Lost nodes", ", ".join(lease.lost_nodes or ())),
        ("Priority", lease.priority),
        ("Created", output.local_time(lease.created_at)),
        ("Expires", _expiry(lease)),
        ("Metadata", ", ".join(f"{name}={value}" for name, value in lease.metadata.items())),
    )
    if lease.nodes:
        output.say()
        node_table(lease.nodes)
