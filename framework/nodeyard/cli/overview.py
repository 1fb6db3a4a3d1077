"""`nodeyard status`, `explain` and `events`."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.options import AsJson, OfTenant, targeted
from nodeyard.cli.providers import provider_tables
from nodeyard.cli.tenancy import own_tenant, usage
from nodeyard.client import Client, Event


@targeted()
def status(client: Client, as_json: AsJson = False) -> None:
    """Show alarms, providers, and how many leases and nodes there are."""
    found = client.status()
    if as_json:
        output.print_json(found.json)
        return
    output.fields(
        ("Server", f"Nodeyard {found.version}, installation {found.installation}"),
        *_own_part(client),
        ("Leases", _counts({state: found.leases[state] for state in ("pending", "active")})),
        ("Nodes", _counts(found.nodes)),
    )
    output.say()
    provider_tables(found.providers)
    if found.alarms:
        output.say()
        rows = ((alarm.code, output.age(alarm.since), alarm.message) for alarm in found.alarms)
        output.table(("ALARM", "AGE", "MESSAGE"), rows)


@targeted()
def explain(
    client: Client,
    identifier: Annotated[str, typer.Argument(metavar="ID", help="A lease or a node.")],
    as_json: AsJson = False,
) -> None:
    """Say why a lease waits or failed, or what happened to a node."""
    found = client.explain(identifier)
    if as_json:
        output.print_json(found.json)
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
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=10**9, help="How many.")] = 100,
    as_json: AsJson = False,
) -> None:
    """Show the latest events, oldest first."""
    newest = client.events(
        lease=lease, node=node, provider=provider, tenant=tenant, newest_first=True
    )
    (output.print_items if as_json else _event_table)(list(islice(newest, limit))[::-1])


def _own_part(client: Client) -> list[tuple[str, str | None]]:
    """Tell someone who sees only their tenant's things that the counts are of those."""
    if (tenant := own_tenant(client)) is None:
        return []
    scope = f"{tenant.name}, whose leases and nodes alone are counted"
    return [("Tenant", scope), ("Used", usage(tenant))]


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count) or "none"


def _event_table(found: Iterable[Event]) -> None:
    output.table(
        ("TIME", "EVENT", "ABOUT", "TENANT", "ACTOR", "MESSAGE"),
        (
            (
                output.local_time(each.time),
                each.kind,
                each.node or each.lease or each.provider,
                each.tenant,
                each.actor,
                each.message,
            )
            for each in found
        ),
        empty="No events.",
        unless_dull=["TENANT", "ACTOR"],
    )
