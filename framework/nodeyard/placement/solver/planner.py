"""The solver's entry point, which tries each method in turn and checks the resulting plan."""

from dataclasses import replace

from nodeyard.placement.checker import broken_rules, check
from nodeyard.placement.problem import Plan, Problem, Status
from nodeyard.placement.solver.backtrack import backtrack
from nodeyard.placement.solver.bounds import fewest_hosts
from nodeyard.placement.solver.budget import Budget, Meter
from nodeyard.placement.solver.causes import plain_cause
from nodeyard.placement.solver.conflicts import explain
from nodeyard.placement.solver.greedy import Greedy, settle, take_preferred
from nodeyard.placement.solver.heuristics import Fit, best_fit, spread_fit
from nodeyard.placement.solver.layout import Layout
from nodeyard.placement.solver.model import Model, Source
from nodeyard.placement.solver.packing import Packer

_TURNS = [5_000 * 3**turn for turn in range(12)]
"""The steps that the exhaustive search gets in each turn."""


def solve(problem: Problem, budget: Budget) -> Plan:
    """Return a checked plan, a proof that no plan exists, or the status UNDECIDED."""
    meter = Meter(budget)
    source = Source(problem)
    model, table = Model(source, source.whole), source.table
    blank = Plan(
        status=Status.PLACED,
        weights=dict(zip(table.resources, table.weights.tolist(), strict=True)),
        order=tuple(member.name for item in model.items for member in item.members),
    )
    answerable = any(not member.excused for member in source.fixed.values())
    if answerable and (faults := broken_rules(problem, {})):
        reason = f"the running members already break a rule: {faults[0]}"
        return replace(blank, status=Status.IMPOSSIBLE, reason=reason)
    layout, fewest = Layout(model, meter), fewest_hosts(model, table.busy)
    if refusal := _find_a_plan(layout, spread_fit if problem.spread else best_fit):
        return replace(blank, status=refusal[0], reason=refusal[1])
    if budget.polish and not problem.spread:
        Packer(layout).shrink(fewest)
    plan = replace(
        blank,
        placements={
            member.name: table.hosts[layout.where[model.number[member.name]]].name
            for member in source.whole.members
        },
        allocations={
            name: allocations
            for served in layout.pools.served.values()
            for name, (_, allocations) in served.items()
        },
    )
    if faults := check(problem, plan):
        reason = f"the checker refused the plan that was found: {faults[0]}"
        return replace(blank, status=Status.UNDECIDED, reason=reason)
    return plan


def _find_a_plan(layout: Layout, fit: Fit) -> tuple[Status, str] | None:
    """Place every item and return None, or else return the status and its reason."""
    meter, source, everything = layout.meter, layout.model.source, range(len(layout.items))
    take_preferred(layout)
    if not (stuck := Greedy(layout, fit).run(everything, stoppable=False)):
        return None
    partial = layout.snapshot()
    layout.lift(everything)
    if cause := plain_cause(layout, stuck):
        return Status.IMPOSSIBLE, cause
    # Exhaustive search suits small problems and repair suits large ones, so they take turns.
    packer = Packer(layout)
    for steps in _TURNS:
        unproven = layout.pools.unproven
        status = backtrack(layout, steps)
        if status is Status.IMPOSSIBLE and unproven == layout.pools.unproven:
            return status, explain(source, source.whole, meter)
        if status is Status.IMPOSSIBLE:
            return Status.UNDECIDED, "a resource plugin refused every order that was tried"
        if status is Status.UNDECIDED:
            layout.restore(partial)
            if packer.complete(4 * steps + 100 * len(layout.items)):
                status = Status.PLACED
            else:
                layout.lift(everything)
        if status is Status.PLACED:
            if source.problem.spread:
                settle(layout, everything, fit)
            return None
        if not meter.within():
            reason = f"the budget of {meter.limit()} ran out; a larger budget may decide it"
            return Status.UNDECIDED, reason
    return Status.UNDECIDED, "no plan was found, and there are too many members to try them all"
