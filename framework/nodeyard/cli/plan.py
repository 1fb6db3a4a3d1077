"""`nodeyard plan`: placing a stack on the hosts of a file, with no server."""

import enum
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nodeyard.cli import output
from nodeyard.cli.failures import REFUSED, Failure, reported
from nodeyard.cli.host_tree import Row, draw_hosts, ranges
from nodeyard.cli.options import AsJson, duration_option
from nodeyard.util.text import listed, plural
from nodeyard.util.units import format_size, parse_duration

if TYPE_CHECKING:
    from nodeyard.placement.problem import Allocation, Plan, Problem
    from nodeyard.placement.stack import StackSpec

_ORDER_SHOWN = 20


class Strategy(enum.StrEnum):
    """A copy of the solver's Strategy, whose module is too slow to import for `--help`."""

    PACK = "pack"
    SPREAD = "spread"
    EACH = "each"
    FILL = "fill"


def plan(
    context: typer.Context,
    stack: Annotated[Path, typer.Argument(metavar="STACK", help="A stack file, YAML or JSON.")],
    hosts: Annotated[Path, typer.Option("--hosts", metavar="HOSTS", help="A hosts file.")],
    strategy: Annotated[
        Strategy | None, typer.Option(help="Default: the stack's own, or else pack.")
    ] = None,
    budget: Annotated[str, duration_option("The longest time to search.")] = "5s",
    config: Annotated[
        Path | None,
        typer.Option("-c", "--config", metavar="FILE", help="A config that has the labels."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Work out where a stack would go on the hosts in a file, without launching anything."""
    from nodeyard.config.stack_files import load_problem
    from nodeyard.placement.checker import check
    from nodeyard.placement.problem import Status
    from nodeyard.placement.solver import Budget, solve

    with reported():
        path = config or context.find_root().obj.config
        loaded = load_problem(
            stack,
            hosts,
            strategy=strategy,
            more_labels=(lambda spec, names: _demands(path, spec, names)) if path else None,
        )
        for warning in loaded.warnings:
            output.remark(f"warning: {warning}")
        problem = loaded.problem
        answer = solve(problem, Budget(seconds=parse_duration(budget), clock=time.monotonic))
        if faults := check(problem, answer):
            raise Failure(f"the solver's plan is wrong; please report this: {listed(faults, 3)}")
        placed = answer.status is Status.PLACED
        staying = {m.name: m.host for m in problem.members if m.host and not m.excused}
        if as_json:
            output.print_json(_as_json(problem, answer, staying if placed else {}))
        elif placed:
            _show(loaded.stack, problem, answer, staying)
        else:
            output.say(f"Stack {loaded.stack.name} is {answer.status}: {answer.reason}")
            if answer.status is Status.UNDECIDED:
                output.say("A longer --budget may decide it.")
    if not placed:
        raise typer.Exit(REFUSED)


def _demands(path: Path, stack: "StackSpec", labels: set[str]) -> dict[str, Mapping[str, Any]]:
    """Ask the provider's driver how much of a host's resources each label needs."""
    from nodeyard.config.demands import demands_of, provider_for
    from nodeyard.config.loading import load_config
    from nodeyard.runtime.drivers.factory import DriverFactory
    from nodeyard.sdk import DriverError, SystemClock

    config = load_config(path)
    name = provider_for(config, stack.provider, labels)
    factory = DriverFactory(SystemClock())
    setup = factory.build(replace(config, providers={name: config.providers[name]}), {})
    driver = setup.adapters[name].driver
    try:
        return demands_of(driver, labels)
    except DriverError as error:
        cause = f"provider {name} cannot say what its labels demand: {error}"
        raise Failure(factory.redact(cause)) from None
    finally:
        driver.close()


def _as_json(problem: "Problem", answer: "Plan", staying: Mapping[str, str]) -> dict[str, Any]:
    hosts = {**staying, **answer.placements}
    return {
        "status": answer.status,
        "placements": {m.name: hosts[m.name] for m in problem.members if m.name in hosts},
        "reason": answer.reason,
        "hosts_used": len(set(hosts.values())),
        "staying": list(staying),
        "weights": dict(answer.weights),
        "order": list(answer.order),
        "allocations": dict(answer.allocations),
    }


def _show(
    stack: "StackSpec", problem: "Problem", answer: "Plan", staying: Mapping[str, str]
) -> None:
    hosts = {host.name: host for host in problem.hosts}
    where = {**staying, **answer.placements}
    used = plural(len(set(where.values())), "host")
    output.say(
        f"Stack {stack.name} is placed: {plural(len(where), 'member')} on {used} "
        f"of {len(hosts):,}, by {stack.strategy}."
    )
    output.say()
    draw_hosts(
        Row(
            hosts[host].zone,
            hosts[host].rack,
            host,
            member,
            "already there" if member in staying else _note(answer.allocations.get(member, {})),
        )
        for member, host in where.items()
    )
    if answer.order:
        weights = sorted(answer.weights.items(), key=lambda item: -item[1])
        output.say()
        output.fields(
            ("Weights", listed(f"{name} {weight:.2f}" for name, weight in weights)),
            ("Order", ranges(answer.order, _ORDER_SHOWN)),
        )


def _note(allocations: Mapping[str, "Allocation"]) -> str | None:
    from nodeyard.placement.resources.cpumem import SHAREBASE

    parts = []
    cpumem, volume = allocations.get("cpumem", {}), allocations.get("volume", {})
    if cores := cpumem.get("cpu_map"):
        base = max(SHAREBASE, *cores.values())
        if whole := [core for core, shares in cores.items() if shares == base]:
            parts.append(f"{'cores' if whole[1:] else 'core'} {listed(whole)}")
        parts += [
            f"{shares} shares of core {core}" for core, shares in cores.items() if shares < base
        ]
    if node := cpumem.get("numa_node"):
        parts.append(f"NUMA node {node}")
    for binding, plan in volume.get("volume_plan_request", {}).items():
        for device, size in plan.items():
            amount = format_size(size) if size else "unlimited"
            parts.append(f"{binding.split(':')[1]} {amount} on {device}")
    return "; ".join(parts) or None
