"""`nodeyard cluster`."""

import time
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import Failure
from nodeyard.cli.options import AsJson, Quiet, duration_option, group
from nodeyard.client import Client, Cluster, Scaling
from nodeyard.util.text import listed, plural
from nodeyard.util.units import parse_duration

app = group()

Name = Annotated[str, typer.Argument(metavar="CLUSTER")]

# Extra time after a drain's deadline, for hosts to be uncordoned and the last deletes to finish.
_AFTER_DRAIN_SECONDS = 120.0


@app.remote_command("list")
def list_clusters(client: Client, as_json: AsJson = False) -> None:
    """List the clusters with their sizes and numbers of workers."""
    output.listing(client.clusters(), _row, "No clusters.", as_json)


@app.remote_command()
def show(client: Client, name: Name, as_json: AsJson = False) -> None:
    """Show a cluster's hosts, as they were last seen."""
    cluster = client.get_cluster(name)
    if as_json:
        output.print_json(cluster)
        return
    output.say(f"Cluster {cluster.name}: {cluster.reason or _summary(cluster)}.")
    rows = ((each.name, each.state, each.node, each.lease, each.reason) for each in cluster.hosts)
    output.table(("HOST", "STATE", "NODE", "LEASE", "REASON"), rows)


@app.remote_command()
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
    wait: Annotated[bool, typer.Option(help="Wait until the resize has finished.")] = True,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Set a cluster's size, removing only empty hosts unless you give --drain."""
    plan = client.scale_cluster(name, size, drain=drain, timeout=timeout, dry_run=dry_run)
    if plan.dry_run and not dry_run:
        output.remark(f"cluster {name} has no label, so this is advice, and nothing is changed")
    if plan.dry_run or not wait:
        (output.print_json if as_json else _print_plan)(plan)
        return
    seconds = parse_duration(timeout) + _AFTER_DRAIN_SECONDS * drain
    cluster, removed = _follow(client, plan, seconds, quiet)
    if as_json:
        outcome = {"remove": removed, "shortfall": cluster.shortfall}
        output.print_json(plan.json | outcome | {"hosts": cluster.json["hosts"]})
    else:
        if removed:
            output.say(f"Removed {listed(removed, most=50)}.")
        output.say(f"Cluster {name}: {_summary(cluster)}.")
    if cluster.changing:
        cause = f"; {cluster.reason}" if cluster.reason else ""
        raise Failure(f"the resize did not finish within {timeout}; the server continues it{cause}")


def _follow(
    client: Client, plan: Scaling, seconds: float, quiet: bool
) -> tuple[Cluster, list[str]]:
    """Wait for a resize, printing each change. Return the cluster and the removed hosts' names."""
    deadline, seen = time.monotonic() + seconds, {each.lease: each for each in plan.hosts}
    names = {each.lease: each.name for each in plan.hosts if each.lease}
    while True:
        cluster = client.get_cluster(plan.cluster, wait=1)
        for host in (each for each in cluster.hosts if each.lease):
            earlier, seen[host.lease] = seen.get(host.lease), host
            if not quiet and (not earlier or earlier.state != host.state):
                output.remark(
                    f"{host.name or host.node or host.lease} is {host.state}: {host.reason}"
                )
        if not cluster.changing or time.monotonic() >= deadline:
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


def _row(cluster: Cluster) -> output.Row:
    return {
        "CLUSTER": cluster.name,
        "MANAGER": cluster.manager,
        "LABEL": cluster.label,
        "SIZE": cluster.size,
        "WORKERS": cluster.workers,
        "HOSTS": sum(host.id is not None for host in cluster.hosts),
        "REASON": cluster.reason or _summary(cluster),
    }
