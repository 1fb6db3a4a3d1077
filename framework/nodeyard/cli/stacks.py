"""`nodeyard stack`."""

import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import Failure
from nodeyard.cli.host_tree import Row, draw_hosts, ranges
from nodeyard.cli.options import AsJson, OfTenant, Quiet, States, duration_option, group
from nodeyard.client import Client, Member, Stack, StackChange
from nodeyard.util.text import listed, plural
from nodeyard.util.units import parse_duration

app = group()

Name = Annotated[str, typer.Argument(metavar="STACK")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")]
Budget = Annotated[str, duration_option("How long to search for a plan.", "--budget")]
Wait = Annotated[bool, typer.Option(help="Wait until it is done.")]
Timeout = Annotated[str, duration_option("How long to wait.", "--timeout")]

_MOST_ROWS = 50


@app.remote_command()
def apply(
    client: Client,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A stack, or Valet's request.")],
    dry_run: DryRun = False,
    budget: Budget = "5s",
    wait: Wait = True,
    timeout: Timeout = "30m",
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Create or update a stack, reserving capacity for all of its members or for none."""
    # These are slow to import.
    from nodeyard.config.stack_files import load_stack
    from nodeyard.placement.stack_file import write_stack

    change = client.apply_stack(write_stack(load_stack(file)), dry_run=dry_run, budget=budget)
    _report(client, change, timeout if wait else None, quiet, as_json)


@app.remote_command("list")
def list_stacks(
    client: Client, states: States = None, tenant: OfTenant = None, as_json: AsJson = False
) -> None:
    """List the stacks with their state and how many members are ready."""
    stacks = client.stacks(states=states or (), tenant=tenant)
    output.listing(stacks, _row, "No stacks.", as_json, optional=["TENANT"])


@app.remote_command()
def show(client: Client, name: Name, as_json: AsJson = False) -> None:
    """Draw a stack's members by zone, rack and host."""
    (output.print_json if as_json else _draw)(client.get_stack(name))


@app.remote_command()
def replan(
    client: Client,
    name: Name,
    members: Annotated[list[str] | None, typer.Argument(metavar="[MEMBER]...")] = None,
    host: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="A host to choose from. Repeatable.")
    ] = None,
    dry_run: DryRun = False,
    budget: Budget = "5s",
    wait: Wait = True,
    timeout: Timeout = "30m",
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Choose new hosts for the members of a stack that have not started yet."""
    change = client.replan_stack(
        name, members=members or (), hosts=host, dry_run=dry_run, budget=budget
    )
    _report(client, change, timeout if wait else None, quiet, as_json)


@app.remote_command()
def migrate(
    client: Client,
    name: Name,
    member: Annotated[str, typer.Argument(metavar="MEMBER")],
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="A host to avoid. Repeatable.")
    ] = None,
    replace: Annotated[
        bool,
        typer.Option(
            "--replace", help="Without live migration, replace the node and lose its disk."
        ),
    ] = False,
    dry_run: DryRun = False,
    budget: Budget = "5s",
    wait: Wait = True,
    timeout: Timeout = "30m",
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Move a stack member to another host that satisfies the stack's placement rules."""
    change = client.migrate_member(
        name, member, excluded_hosts=exclude or (), replace=replace, dry_run=dry_run, budget=budget
    )
    _report(client, change, timeout if wait else None, quiet, as_json)


@app.remote_command()
def delete(
    client: Client, name: Name, wait: Wait = True, timeout: Timeout = "10m", as_json: AsJson = False
) -> None:
    """Delete a stack and all of its nodes."""
    had = [member.node for member in client.get_stack(name).members if member.node]
    nodes, held = {node.id for node in had}, [node.id for node in had if node.state == "held"]
    client.delete_stack(name)
    deadline = time.monotonic() + parse_duration(timeout) * wait
    while (left := nodes & {each.id for each in client.nodes(states=["deleting"])}) and (
        time.monotonic() < deadline
    ):
        time.sleep(0.2)
    kept = f" Held nodes stay until their holds end: {listed(held)}." if held else ""
    outcome = {"stack": name, "nodes": sorted(nodes), "deleting": sorted(left)}
    output.result(outcome, as_json, f"Stack {name} is deleted.{kept}")
    if wait and left:
        raise Failure(f"the server is still deleting, after {timeout}: {listed(sorted(left))}")


def _report(
    client: Client, change: StackChange, timeout: str | None, quiet: bool, as_json: bool
) -> None:
    """Print a change. With a `timeout`, also wait for it and print the resulting stack."""
    for warning in change.warnings:
        output.remark(f"warning: {warning}")
    if not as_json:
        _print_change(change)
    if change.dry_run or timeout is None:
        if as_json:
            output.print_json(change)
        return
    stack = _follow(client, change, parse_duration(timeout), quiet)
    if as_json:
        output.print_json(change.json | {"result": stack.json})
    else:
        output.say()
        _draw(stack)
    sources = {m.member: m.source for m in change.members if m.action in ("migrate", "relocate")}
    for member in stack.members:
        if member.host == sources.get(member.name, "") and member.state != "moving":
            raise Failure(f"{member.name} is still on {member.host}: {member.reason}")
    if _is_under_way(stack, change):
        raise Failure(f"the change did not finish within {timeout}; the server continues it")
    if stack.state != "ready":
        raise Failure(f"stack {stack.name} is {stack.state}: {_cause(stack)}")


def _follow(client: Client, change: StackChange, seconds: float, quiet: bool) -> Stack:
    deadline, shown = time.monotonic() + seconds, ""
    while True:
        stack = client.get_stack(change.stack, wait=1)
        if not _is_under_way(stack, change) or time.monotonic() >= deadline:
            return stack
        if not quiet and shown != (shown := _count_states(stack.members)):
            output.remark(f"stack {stack.name}: {shown}")
        if stack.state != "changing":  # the long poll returned at once
            time.sleep(0.5)


def _is_under_way(stack: Stack, change: StackChange) -> bool:
    """Say whether `change` is still being applied, even to a stack that was already degraded."""
    changed = {each.member for each in change.members if each.action != "keep"}
    changing = (member for member in stack.members if member.state in ("launching", "moving"))
    return stack.state == "changing" or any(member.name in changed for member in changing)


def _print_change(change: StackChange) -> None:
    changed = [each for each in change.members if each.action != "keep"]
    if changed:
        output.table(
            ("MEMBER", "ACTION", "LABEL", "FROM", "TO"),
            ((m.member, m.action, m.label, m.source, m.target) for m in changed[:_MOST_ROWS]),
        )
    if changed[_MOST_ROWS:]:
        output.say(f"and {len(changed) - _MOST_ROWS:,} more, which --json shows")
    counts = Counter(each.action for each in change.members)
    summary = ", ".join(f"{action} {count:,}" for action, count in counts.items()) or "no members"
    note = " Nothing was changed." * change.dry_run
    output.say(f"Stack {change.stack} on {change.provider}: {summary}.{note}")
    if lost := [m.member for m in changed if m.action in ("replace", "relocate", "remove")]:
        output.say(f"Disks that {'would be' if change.dry_run else 'are'} lost: {ranges(lost)}.")


def _draw(stack: Stack) -> None:
    size = plural(len(stack.members), "member")
    output.say(f"Stack {stack.name} on {stack.provider} is {stack.state}, with {size}.")
    if stack.reason:
        output.say(f"{stack.reason[0].upper()}{stack.reason[1:]}.")
    named = len(stack.members) <= _MOST_ROWS
    draw_hosts(
        Row(each.zone, each.rack, each.host, each.name, _note(each, named))
        for each in stack.members
    )


def _note(member: Member, with_node: bool) -> str | None:
    state = member.state if member.state != "ready" else None
    parts = (member.node.id if member.node and with_node else None, state, member.reason)
    return ", ".join(filter(None, parts)) or None


def _count_states(members: list[Member]) -> str:
    counts = Counter(member.state for member in members)
    return ", ".join(f"{count:,} {state}" for state, count in counts.items())


def _cause(stack: Stack) -> str:
    unready = (f"{m.name} is {m.state} ({m.reason})" for m in stack.members if m.state != "ready")
    return stack.reason or listed(unready, most=3)


def _warnings(stack: Stack) -> str | None:
    """A ready member has a reason only if something is amiss, such as a hold or a failed move."""
    amiss = (f"{m.name} ({m.reason})" for m in stack.members if m.state == "ready" and m.reason)
    return listed(amiss, most=3) or None


def _row(stack: Stack) -> output.Row:
    return {
        "STACK": stack.name,
        "STATE": stack.state,
        "TENANT": stack.tenant,
        "PROVIDER": stack.provider,
        "READY": f"{sum(m.state == 'ready' for m in stack.members)}/{len(stack.members)}",
        "HOSTS": len({member.host for member in stack.members} - {None}) or None,
        "AGE": output.age(stack.created_at),
        "REASON": _cause(stack) if stack.state == "degraded" else _warnings(stack),
    }
