"""`nodeyard lease`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from nodeyard import limits
from nodeyard.cli import output
from nodeyard.cli.failures import BadInput, Failure, interrupt_on_signals
from nodeyard.cli.nodes import node_table
from nodeyard.cli.options import (
    AsJson,
    OfTenant,
    OnHost,
    Priority,
    QueueTimeout,
    Quiet,
    States,
    duration_option,
    group,
    pairs,
    targeted,
)
from nodeyard.cli.progress import Progress
from nodeyard.client import Client, Lease
from nodeyard.text import decode, lease_outcome, quote

app = group()

LeaseId = Annotated[str, typer.Argument(metavar="LEASE")]


@app.command()
@targeted()
def create(
    client: Client,
    labels: Annotated[list[str], typer.Argument(metavar="LABEL[:COUNT]")],
    ttl: Annotated[str | None, duration_option("How long it lasts unless it is renewed.")] = None,
    priority: Priority = None,
    queue_timeout: QueueTimeout = None,
    host: OnHost = None,
    key: Annotated[str | None, typer.Option(help="The same key returns the same lease.")] = None,
    ssh_key: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Public keys to install.")
    ] = None,
    metadata: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE")] = None,
    same_provider: Annotated[
        bool,
        typer.Option(
            "--same-provider/--any-provider", help="Whether one provider makes all the nodes."
        ),
    ] = True,
    wait: Annotated[bool, typer.Option(help="Wait until it is active.")] = True,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Ask for nodes. The lease lasts for its ttl unless you renew or release it."""
    nodes = _counts(labels)
    terms: dict[str, Any] = {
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
        lease = client.acquire(nodes, on_wait=None if quiet else Progress(client), **terms)
    else:
        lease = client.create_lease(nodes, **terms)
    _show(lease, as_json)
    if lease.state not in ("pending", "active"):
        raise Failure(lease_outcome(lease.id, lease.state, lease.reason))


@app.command("list")
@targeted()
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
    """List the leases that wait for nodes or have them."""
    if states or show_all:
        leases = list(client.leases(states=states or (), tenant=tenant))
    else:
        candidates = client.leases(states=("pending", "active", "failed"), tenant=tenant)
        leases = [lease for lease in candidates if lease.ended_at is None]
    if mine:
        name = client.whoami().name
        leases = [lease for lease in leases if lease.created_by == name]
    if as_json:
        output.print_items(leases)
        return
    output.table(
        ("LEASE", "STATE", "TENANT", "BY", "NODES", "PRIORITY", "AGE", "EXPIRES", "REASON"),
        (
            (
                each.id,
                each.state,
                each.tenant,
                each.created_by,
                _wanted(each),
                each.priority,
                output.age(each.created_at),
                _expiry(each),
                each.reason,
            )
            for each in leases
        ),
        empty="No leases.",
        unless_dull=["TENANT"],
    )


@app.command()
@targeted()
def show(client: Client, lease_id: LeaseId, as_json: AsJson = False) -> None:
    """Show a lease and its nodes."""
    _show(client.get_lease(lease_id), as_json)


@app.command()
@targeted()
def renew(
    client: Client,
    lease_id: LeaseId,
    ttl: Annotated[str | None, duration_option("A new ttl. Default: the present one.")] = None,
    as_json: AsJson = False,
) -> None:
    """Start a lease's ttl afresh."""
    lease = client.renew(lease_id, ttl=ttl)
    expiry = f"expires {_expiry(lease)}" if lease.expires_at else "is still pending"
    output.result(lease, as_json, f"Lease {lease.id} {expiry}.")


@app.command()
@targeted()
def release(client: Client, lease_id: LeaseId, as_json: AsJson = False) -> None:
    """Give a lease's nodes back, or cancel it if it is pending."""
    lease = client.release(lease_id)
    output.result(lease, as_json, f"Lease {lease.id} is {lease.state}.")


def _counts(items: list[str]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for item in items:
        label, colon, count = item.partition(":")
        if not label or (colon and not (count.isdecimal() and len(count) < 19 and int(count))):
            raise BadInput(f"{quote(item)} is not LABEL or LABEL:COUNT, with a count from 1 up")
        counts[label] += int(count) if colon else 1
    return counts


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


def _wanted(lease: Lease) -> str:
    return ",".join(f"{label}:{count}" for label, count in lease.requested.items())


def _expiry(lease: Lease) -> str | None:
    return output.time_left(lease.expires_at) if lease.expires_at and not lease.ended_at else None


def _show(lease: Lease, as_json: bool) -> None:
    if as_json:
        output.print_json(lease.json)
        return
    output.fields(
        ("Lease", lease.id),
        ("State", f"{lease.state} ({lease.reason})"),
        ("Tenant", lease.tenant),
        ("Asked by", lease.created_by),
        ("Asked for", _wanted(lease)),
        ("Priority", lease.priority),
        ("Created", output.local_time(lease.created_at)),
        ("Expires", _expiry(lease)),
        ("Metadata", ", ".join(f"{name}={value}" for name, value in lease.metadata.items())),
    )
    if lease.nodes:
        output.say()
        node_table(lease.nodes)
