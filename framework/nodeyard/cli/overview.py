"""`nodeyard status`, `explain` and `events`."""

import json
from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.access import tenant_usage
from nodeyard.cli.failures import interrupt_on_signals
from nodeyard.cli.options import AsJson, OfTenant, targeted
from nodeyard.cli.providers import provider_tables
from nodeyard.client import Client, Event


@targeted()
def status(client: Client, as_json: AsJson = False) -> None:
    """Show alarms, providers, warm pools, and how many leases and nodes there are."""
    found = client.status()
    if as_json:
        output.print_json(found)
        return
    leases = {state: found.leases[state] for state in ("pending", "active")}
    # A lease that lost a node is failed, but keeps its other nodes until it is released.
    failed = client.leases(states=["failed"]) if found.leases["failed"] else ()
    leases["failed and not yet released"] = sum(lease.ended_at is None for lease in failed)
    output.fields(
        ("Server", f"Nodeyard {found.version}, installation {found.installation}"),
        *_tenant_fields(client),
        ("Leases", _counts(leases)),
        ("Nodes", _counts(found.nodes)),
    )
    output.say()
    provider_tables(found.providers)
    if found.warm_pools:
        output.say()
        output.table(
            ("WARM POOL", "SIZE", "READY", "LAUNCHING", "WHY"),
            ((p.label, p.size, p.ready, p.launching, p.reason) for p in found.warm_pools),
        )
    if found.alarms:
        output.say()
        rows = ((alarm.code, output.age(alarm.since), alarm.message) for alarm in found.alarms)
        output.table(("ALARM", "AGE", "MESSAGE"), rows)


@targeted()
def explain(
    client: Client,
    identifier: Annotated[
        str, typer.Argument(metavar="ID", help="A lease, a node, a runner or a runner pool.")
    ],
    as_json: AsJson = False,
) -> None:
    """Explain why a lease is waiting or has failed, or what happened to a node."""
    found = client.explain(identifier)
    if as_json:
        output.print_json(found)
        return
    output.say(found.summary)
    for line in found.details:
        output.say(f"  {line}")
    if found.events:
        output.say()
        _event_table(found.events)


@targeted()
def events(
    client: Client,
    lease: Annotated[str | None, typer.Option(help="Only those about this lease.")] = None,
    node: Annotated[str | None, typer.Option(help="Only those about this node.")] = None,
    provider: Annotated[str | None, typer.Option(help="Only those about this provider.")] = None,
    tenant: OfTenant = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, max=10**9, help="How many.")] = 100,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Then print new events, until interrupted.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show the latest events, oldest first.

    With --follow and --json, each event is one line of JSON.
    """
    wanted = {"lease": lease, "node": node, "provider": provider, "tenant": tenant}
    newest = list(islice(client.events(**wanted, newest_first=True), max(limit, 1)))
    if not follow:
        _event_table(newest[:limit][::-1], as_json)
        return
    interrupt_on_signals()
    later = client.follow_events(after=newest[0].id if newest else 0, **wanted)
    for event in chain(newest[:limit][::-1], later):
        if as_json:
            print(json.dumps(event.json), flush=True)
        else:
            output.say(_event_line(event))


def _event_line(event: Event) -> str:
    """The widths of a table's columns cannot be known ahead, so each value has its name."""
    fields = {
        name: getattr(event, name) for name in ("lease", "node", "provider", "tenant", "actor")
    }
    about = "".join(f" {name}={value}" for name, value in fields.items() if value)
    return f"{output.local_time(event.time)}  {event.kind}{about}: {event.message}"


def _tenant_fields(client: Client) -> list[tuple[str, str | None]]:
    """Return the lines that tell a tenant's user that only that tenant is counted."""
    me = client.whoami()
    tenants = client.tenants() if me.tenant is not None and me.role != "admin" else ()
    if (tenant := next((each for each in tenants if each.name == me.tenant), None)) is None:
        return []
    scope = f"{tenant.name}, so only its leases and nodes are counted"
    return [("Tenant", scope), ("Used", tenant_usage(tenant))]


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count) or "none"


def _event_table(found: Iterable[Event], as_json: bool = False) -> None:
    output.listing(found, _event_row, "No events.", as_json, optional=["TENANT", "ACTOR"])


def _event_row(event: Event) -> output.Row:
    return {
        "TIME": output.local_time(event.time),
        "EVENT": event.kind,
        "ABOUT": event.node or event.lease or event.provider,
        "TENANT": event.tenant,
        "ACTOR": event.actor,
        "MESSAGE": event.message,
    }
