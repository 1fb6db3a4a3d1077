"""`nodeyard cluster`."""

import time
from collections.abc import Iterable
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import Failure
from nodeyard.cli.options import AsJson, Quiet, duration_option, group, targeted
from nodeyard.client import Client, Cluster, ClusterHost, Scaling
from nodeyard.text import listed, plural
from nodeyard.units import parse_duration

app = group()

Name = Annotated[str, typer.Argument(metavar="CLUSTER")]

# After a drain's deadline, for cordons to be lifted and the last deletes to end.
_AFTER_DRAIN_SECONDS = 120.0


@app.command("list")
@targeted()
def list_clusters(client: Client, as_json: AsJson = False) -> None:
    """List clusters."""
    if as_json:
        output.print_items(client.clusters())
        return
    output.table(
        ("CLUSTER", "MANAGER", "LABEL", "SIZE", "WORKERS", "HOSTS", "REASON"),
        (
            (
                each.name,
                each.manager,
                each.label,
                each.size,
                each.workers,
                sum(host.id is not None for host in each.hosts),
                each.reason or _summary(each),
            )
            for each in client.clusters()
        ),
        empty="No clusters.",
    )


@app.command()
@targeted()
def show(client: Client, name: Name, as_json: AsJson = False) -> None:
    """Show a cluster's hosts, as they were last seen."""
    cluster = client.get_cluster(name)
    if as_json:
        output.print_json(cluster.json)
        return
    output.say(f"Cluster {cluster.name}: {cluster.reason or _summary(cluster)}.")
    _host_table(cluster.hosts)


@app.command()
@targeted()
def scale(
    client: Client,
    name: Name,
    size: Annotated[int, typer.Argument(metavar="SIZE", min=0)],
    drain: Annotated[
        bool, typer.Option("--drain", help="Also remove busy hosts whose work can move.")
    ] = False,
    timeout: Annotated[
        str, duration_option("How long a drain may take, and how long to wait.", "--timeout")
    ] = "10m",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    wait: Annotated[bool, typer.Option(help="Wait until the cluster has settled.")] = True,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Set a cluster's size. Only empty hosts are removed, unless you ask for a drain."""
    plan = client.scale_cluster(name, size, drain=drain, timeout=timeout, dry_run=dry_run)
    if plan.dry_run and not dry_run:
        output.remark(f"cluster {name} has no label, so this is advice, and nothing is changed")
    if plan.dry_run or not wait:
        if as_json:
            output.print_json(plan.json)
        else:
            _print_plan(plan)
        return
    seconds = parse_duration(timeout) + _AFTER_DRAIN_SECONDS * drain
    cluster, removed = _follow(client, plan, seconds, quiet)
    if as_json:
        outcome = {
            "remove": removed,
            "shortfall": cluster.shortfall,
            "hosts": cluster.json["hosts"],
        }
        output.print_json(plan.json | outcome)
    else:
        if removed:
            output.say(f"Removed {listed(removed, most=50)}.")
        output.say(f"Cluster {name}: {_summary(cluster)}.")
    if cluster.changing:
        cause = f"; {cluster.reason}" if cluster.reason else ""
        raise Failure(f"it has not settled within {timeout}, and the server goes on{cause}")


def _follow(
    client: Client, plan: Scaling, seconds: float, quiet: bool
) -> tuple[Cluster, list[str]]:
    """Wait, telling of each change. Return the cluster, and the names of the hosts that went."""
    give_up, told = time.monotonic() + seconds, {each.lease: each for each in plan.hosts}
    names = {each.lease: each.name for each in plan.hosts if each.lease}
    while True:
        cluster = client.get_cluster(plan.cluster, wait=1)
        for host in (each for each in cluster.hosts if each.lease):
            earlier, told[host.lease] = told.get(host.lease), host
            if not quiet and (not earlier or earlier.state != host.state):
                output.remark(
                    f"{host.name or host.node or host.lease} is {host.state}: {host.reason}"
                )
        if not cluster.changing or time.monotonic() >= give_up:
            present = {host.lease for host in cluster.hosts}
            return cluster, [name for lease, name in names.items() if name and lease not in present]


def _summary(cluster: Cluster) -> str:
    if cluster.size is None:
        return "it only gives advice"
    text = f"it has {plural(cluster.workers, 'worker')}"
    if cluster.changing:
        return f"{text}, on its way to {cluster.size}"
    if cluster.shortfall:
        return f"{text}, a shortfall of {cluster.shortfall}: busy hosts stay until they are empty"
    return text


def _print_plan(plan: Scaling) -> None:
    going = set(plan.remove)
    output.table(
        ("HOST", "NODE", "ACTION", "REASON"),
        ((h.name, h.node, "remove" if h.name in going else "keep", h.reason) for h in plan.hosts),
    )
    output.say(f"To add: {plan.add}. To remove: {len(plan.remove)}. Shortfall: {plan.shortfall}.")


def _host_table(hosts: Iterable[ClusterHost]) -> None:
    output.table(
        ("HOST", "STATE", "NODE", "LEASE", "REASON"),
        ((each.name, each.state, each.node, each.lease, each.reason) for each in hosts),
    )
