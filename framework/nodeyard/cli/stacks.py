"""`nodeyard stack`."""

import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from nodeyard.cli import output
from nodeyard.cli.drawing import Row, draw_hosts, ranges
from nodeyard.cli.failures import Failure
from nodeyard.cli.options import AsJson, OfTenant, Quiet, States, duration_option, group, targeted
from nodeyard.client import Client, Member, Stack, StackChange
from nodeyard.text import listed, plural
from nodeyard.units import parse_duration

app = group()

Name = Annotated[str, typer.Argument(metavar="STACK")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")]
Budget = Annotated[str, duration_option("How long to search for a plan.", "--budget")]
Wait = Annotated[bool, typer.Option(help="Wait until it is done.")]
Timeout = Annotated[str, duration_option("How long to wait.", "--timeout")]

_MOST_ROWS = 50


@app.command()
@targeted()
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
    """Create or update a stack. All of it is booked, or none."""
    # These are slow to import.
    from nodeyard.config.stackfiles import load_stack
    from nodeyard.placement.reading import write_stack

    change = client.apply_stack(write_stack(load_stack(file)), dry_run=dry_run, budget=budget)
    _report(client, change, timeout if wait else None, quiet, as_json)


@app.command("list")
@targeted()
def list_stacks(
    client: Client, states: States = None, tenant: OfTenant = None, as_json: AsJson = False
) -> None:
    """List stacks."""
    stacks = client.stacks(states=states or (), tenant=tenant)
    if as_json:
        output.print_items(stacks)
        return
    output.table(
        ("STACK", "STATE", "TENANT", "PROVIDER", "READY", "HOSTS", "AGE", "REASON"),
        (
            (
                each.name,
                each.state,
                each.tenant,
                each.provider,
                f"{sum(m.state == 'ready' for m in each.members)}/{len(each.members)}",
                len({member.host for member in each.members} - {None}) or None,
                output.age(each.created_at),
                _cause(each) if each.state == "degraded" else None,
            )
            for each in stacks
        ),
        empty="No stacks.",
        unless_dull=["TENANT"],
    )


@app.command()
@targeted()
def show(client: Client, name: Name, as_json: AsJson = False) -> None:
    """Draw a stack's members by zone, rack and host."""
    stack = client.get_stack(name)
    if as_json:
        output.print_json(stack.json)
    else:
        _draw(stack)


@app.command()
@targeted()
def replan(
    client: Client,
    name: Name,
    members: Annotated[list[str] | None, typer.Argument(metavar="[MEMBER]...")] = None,
    host: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="A candidate. Repeat it for several.")
    ] = None,
    dry_run: DryRun = False,
    budget: Budget = "5s",
    wait: Wait = True,
    timeout: Timeout = "30m",
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Place anew the members that have not started. The candidates bind those named, or all."""
    change = client.replan_stack(
        name, members=members or (), hosts=host, dry_run=dry_run, budget=budget
    )
    _report(client, change, timeout if wait else None, quiet, as_json)


@app.command()
@targeted()
def migrate(
    client: Client,
    name: Name,
    member: Annotated[str, typer.Argument(metavar="MEMBER")],
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="Not to this one. Repeatable.")
    ] = None,
    replace: Annotated[
        bool,
        typer.Option(
            "--replace", help="If it cannot move live, make a new node and lose its disk."
        ),
    ] = False,
    dry_run: DryRun = False,
    budget: Budget = "5s",
    wait: Wait = True,
    timeout: Timeout = "30m",
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Move a member off its host, keeping every rule."""
    change = client.migrate_member(
        name, member, excluded_hosts=exclude or (), replace=replace, dry_run=dry_run, budget=budget
    )
    _report(client, change, timeout if wait else None, quiet, as_json)


@app.command()
@targeted()
def delete(
    client: Client, name: Name, wait: Wait = True, timeout: Timeout = "10m", as_json: AsJson = False
) -> None:
    """Delete a stack and all of its nodes."""
    had = [member.node for member in client.get_stack(name).members if member.node]
    nodes, held = {node.id for node in had}, [node.id for node in had if node.state == "held"]
    client.delete_stack(name)
    give_up = time.monotonic() + parse_duration(timeout) * wait
    while (left := nodes & {each.id for each in client.nodes(states=["deleting"])}) and (
        time.monotonic() < give_up
    ):
        time.sleep(0.2)
    if as_json:
        output.print_json({"stack": name, "nodes": sorted(nodes), "deleting": sorted(left)})
    else:
        kept = f" Held nodes stay until their holds end: {listed(held)}." if held else ""
        output.say(f"Stack {name} is deleted.{kept}")
    if wait and left:
        raise Failure(f"not gone within {timeout}, and the server goes on: {listed(sorted(left))}")


def _report(
    client: Client, change: StackChange, timeout: str | None, quiet: bool, as_json: bool
) -> None:
    """Print a change; and with a `timeout`, wait for it and print what came of it."""
    for warning in change.warnings:
        output.remark(f"warning: {warning}")
    if not as_json:
        _print_change(change)
    if change.dry_run or timeout is None:
        if as_json:
            output.print_json(change.json)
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
        raise Failure(f"it has not settled within {timeout}, and the server goes on")
    if stack.state != "ready":
        raise Failure(f"stack {stack.name} is {stack.state}: {_cause(stack)}")


def _follow(client: Client, change: StackChange, seconds: float, quiet: bool) -> Stack:
    give_up, told = time.monotonic() + seconds, ""
    while True:
        stack = client.get_stack(change.stack, wait=1)
        if not _is_under_way(stack, change) or time.monotonic() >= give_up:
            return stack
        if not quiet and told != (told := _tally(stack.members)):
            output.remark(f"stack {stack.name}: {told}")
        if stack.state != "changing":  # the server did not wait
            time.sleep(0.5)


def _is_under_way(stack: Stack, change: StackChange) -> bool:
    """A stack that was degraded before is worth waiting for while our own members change."""
    ours = {each.member for each in change.members if each.action != "keep"}
    changing = (member for member in stack.members if member.state in ("launching", "moving"))
    return stack.state == "changing" or any(member.name in ours for member in changing)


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


def _tally(members: list[Member]) -> str:
    counts = Counter(member.state for member in members)
    return ", ".join(f"{count:,} {state}" for state, count in counts.items())


def _cause(stack: Stack) -> str:
    unwell = (f"{m.name} is {m.state} ({m.reason})" for m in stack.members if m.state != "ready")
    return stack.reason or listed(unwell, most=3)
