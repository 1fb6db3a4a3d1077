"""`nodeyard provider`."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import BadInput, Failure
from nodeyard.cli.options import AsJson, group, targeted
from nodeyard.client import Client, Provider, Purge
from nodeyard.text import listed, plural, printable
from nodeyard.units import format_amount

app = group()

Name = Annotated[str, typer.Argument(metavar="PROVIDER")]

_PURGE_SECONDS = 600


def provider_tables(providers: Sequence[Provider]) -> None:
    output.table(
        ("PROVIDER", "STATE", "DRIVER", "PRIORITY", "NODES", "LABELS", "REASON"),
        (
            (
                each.name,
                each.state,
                each.driver,
                each.priority,
                each.nodes,
                ",".join(each.labels) or None,
                _reason(each),
            )
            for each in providers
        ),
        empty="No providers.",
    )
    if not providers:
        return
    output.say()
    output.table(
        ("PROVIDER", "RESOURCE", "OURS", "LEAKED", "FOREIGN", "FREE", "LIMIT", "QUOTA"),
        (
            (
                provider.name,
                resource,
                *(
                    None if amount is None else format_amount(resource, amount)
                    for amount in (
                        use.ours,
                        use.leaked,
                        use.foreign,
                        use.free,
                        use.limit,
                        use.provider_limit,
                    )
                ),
            )
            for provider in providers
            for resource, use in provider.quota.items()
        ),
    )


def _reason(provider: Provider) -> str | None:
    stale = provider.quota_error and f"its quota is stale: {provider.quota_error}"
    barred = (label.reason for label in provider.labels.values() if label.reason)
    return provider.reason or stale or next(barred, None)


@app.command("list")
@targeted()
def list_providers(client: Client, as_json: AsJson = False) -> None:
    """List providers, best first, with their health, labels and quota."""
    (output.print_items if as_json else provider_tables)(list(client.providers()))


@app.command()
@targeted()
def pause(
    client: Client,
    name: Name,
    reason: Annotated[str | None, typer.Option(help="Why, for whoever waits.")] = None,
    as_json: AsJson = False,
) -> None:
    """Give a provider no new leases or launches. Its nodes live on."""
    provider = client.pause_provider(name, reason=reason)
    output.result(provider, as_json, f"Provider {provider.name} is {provider.state}.")


@app.command()
@targeted()
def resume(client: Client, name: Name, as_json: AsJson = False) -> None:
    """Lift a pause, a suspension, or a halt of the leak sweep."""
    provider = client.resume_provider(name)
    output.result(provider, as_json, f"Provider {provider.name} is {provider.state}.")


@app.command()
@targeted()
def purge(
    client: Client,
    name: Name,
    installation: Annotated[
        str | None, typer.Option(metavar="ID", help="Whose things to delete. A dry run shows ids.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what is there.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete what a lost installation left at a provider.

    Given this installation's own id, it deletes strays and nothing else.
    """
    found = client.find_leftovers(name, installation=installation)
    if not as_json:
        _list_leftovers(found)
    if installation and not found.items and (others := client.find_leftovers(name).items):
        ids = listed(sorted({item.installation for item in others}))
        output.remark(f"installation {installation} has nothing here; these have: {ids}")
    if dry_run or not found.items:
        if as_json:
            output.print_json(found.json)
        return
    if installation is None:
        ids = listed(sorted({item.installation for item in found.items}))
        raise BadInput(f"name the lost installation with --installation; the ids here are {ids}")
    if not yes:
        _confirm(f"Delete {plural(len(found.items), 'thing')} of installation {installation}?")
    nodes = {item.node for item in found.items}
    purged = client.purge(name, installation=installation, nodes=sorted(nodes), wait=_PURGE_SECONDS)
    if purged.done or as_json:
        output.result(purged, as_json, f"Deleted {plural(len(purged.items), 'thing')}.")
    if not purged.done:
        raise Failure("some are not gone yet; the server goes on deleting them")


def _list_leftovers(found: Purge) -> None:
    output.table(
        ("INSTALLATION", "NODE", "KIND", "ID"),
        ((item.installation, item.node, item.kind, item.id) for item in found.items),
        empty="Nothing to purge.",
    )


def _confirm(question: str) -> None:
    sys.stdout.flush()
    warning = "If that installation is still running, its work is destroyed."
    print(f"{warning}\n{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not (answer and sys.stdin.isatty()):
        print(file=sys.stderr)
    if answer.strip().lower() not in ("y", "yes"):
        raise Failure("nothing was deleted; answer yes, or give --yes")
