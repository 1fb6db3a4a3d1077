"""`nodeyard provider`."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import BadInput, Failure
from nodeyard.cli.options import AsJson, group
from nodeyard.client import Client, Provider, Purge, Usage
from nodeyard.util.text import listed, plural, printable
from nodeyard.util.units import format_amount

app = group()

Name = Annotated[str, typer.Argument(metavar="PROVIDER")]

_PURGE_SECONDS = 600


def provider_tables(providers: Sequence[Provider]) -> None:
    output.listing(providers, _row, "No providers.")
    if providers:
        output.say()
        output.table(
            ("PROVIDER", "RESOURCE", "OURS", "LEAKED", "FOREIGN", "FREE", "LIMIT", "QUOTA"),
            ((p.name, name, *_amounts(name, p.quota[name])) for p in providers for name in p.quota),
        )


def _amounts(resource: str, use: Usage) -> list[str | None]:
    amounts = (use.ours, use.leaked, use.foreign, use.free, use.limit, use.provider_limit)
    return [None if amount is None else format_amount(resource, amount) for amount in amounts]


def _row(provider: Provider) -> output.Row:
    return {
        "PROVIDER": provider.name,
        "STATE": provider.state,
        "DRIVER": provider.driver,
        "PRIORITY": provider.priority,
        "NODES": provider.nodes,
        "LABELS": ",".join(provider.labels) or None,
        "REASON": _reason(provider),
    }


def _reason(provider: Provider) -> str | None:
    stale = provider.quota_error and f"its quota is stale: {provider.quota_error}"
    blocked = (label.reason for label in provider.labels.values() if label.reason)
    # Between two back-offs a label is not blocked, although its launches keep failing.
    failures = ((name, label.last_failure) for name, label in provider.labels.items())
    failed = (f"the last launch of {name} failed ({cause})" for name, cause in failures if cause)
    return provider.reason or stale or next(blocked, None) or next(failed, None)


@app.remote_command("list")
def list_providers(client: Client, as_json: AsJson = False) -> None:
    """List the providers in order of priority, with their health, labels and quota."""
    (output.print_items if as_json else provider_tables)(list(client.providers()))


@app.remote_command()
def pause(
    client: Client,
    name: Name,
    reason: Annotated[str | None, typer.Option(help="Shown to users whose leases wait.")] = None,
    as_json: AsJson = False,
) -> None:
    """Stop new leases and launches on a provider, while its existing nodes keep running."""
    provider = client.pause_provider(name, reason=reason)
    output.result(provider, as_json, f"Provider {provider.name} is {provider.state}.")


@app.remote_command()
def resume(client: Client, name: Name, as_json: AsJson = False) -> None:
    """Resume a provider that is paused or suspended, or whose leak cleanup has been halted."""
    provider = client.resume_provider(name)
    output.result(provider, as_json, f"Provider {provider.name} is {provider.state}.")


@app.remote_command()
def purge(
    client: Client,
    name: Name,
    installation: Annotated[
        str | None, typer.Option(metavar="ID", help="The installation to purge. See --dry-run.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what is there.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete the resources that a lost Nodeyard installation left at a provider.

    Given this installation's own id, it deletes only strays and a removed provider's unused
    machines.
    """
    found = client.find_leftovers(name, installation=installation)
    if not as_json:
        _list_leftovers(found)
    if installation and not found.items and (others := client.find_leftovers(name).items):
        ids = listed(sorted({item.installation for item in others}))
        output.remark(f"installation {installation} has nothing here; these have: {ids}")
    if dry_run or not found.items:
        if as_json:
            output.print_json(found)
        return
    if installation is None:
        ids = listed(sorted({item.installation for item in found.items}))
        raise BadInput(f"name the lost installation with --installation; the ids here are {ids}")
    if not yes:
        warning = "If that installation is still running, its work is destroyed."
        if installation == client.status().installation:
            warning = "That is this server's own installation, so only its strays are deleted."
        count = plural(len(found.items), "resource")
        _confirm(warning, f"Delete {count} of installation {installation}?")
    nodes = {item.node for item in found.items}
    purged = client.purge(name, installation=installation, nodes=sorted(nodes), wait=_PURGE_SECONDS)
    if purged.done or as_json:
        output.result(purged, as_json, f"Deleted {plural(len(purged.items), 'resource')}.")
    if not purged.done:
        raise Failure("some resources are not gone yet; the server continues to delete them")


def _list_leftovers(found: Purge) -> None:
    output.table(
        ("INSTALLATION", "NODE", "KIND", "ID"),
        ((item.installation, item.node, item.kind, item.id) for item in found.items),
        empty="Nothing to purge.",
    )


def _confirm(warning: str, question: str) -> None:
    sys.stdout.flush()
    print(f"{warning}\n{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not (answer and sys.stdin.isatty()):
        print(file=sys.stderr)
    if answer.strip().lower() not in ("y", "yes"):
        raise Failure("nothing was deleted; answer yes, or give --yes")
