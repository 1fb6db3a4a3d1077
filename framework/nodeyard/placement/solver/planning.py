"""The order in which the methods are tried, and the plan that comes of it."""

from dataclasses import replace

from nodeyard.placement.checker import broken_rules, check
from nodeyard.placement.problem import Plan, Problem, Status
from nodeyard.placement.solver.backtrack import backtrack
from nodeyard.placement.solver.bounds import fewest_hosts
from nodeyard.placement.solver.budget import Budget, Meter
from nodeyard.placement.solver.causes import plain_cause
from nodeyard.placement.solver.choosing import Fit, best_fit, spread_fit
from nodeyard.placement.solver.conflicts import explain
from nodeyard.placement.solver.greedy import Greedy, settle, take_preferred
from nodeyard.placement.solver.layout import Layout
from nodeyard.placement.solver.model import Model, Source
from nodeyard.placement.solver.packing import Packer

_TURNS = [5_000 * 3**turn for turn in range(12)]
"""The steps of each exhaustive search."""


def solve(problem: Problem, budget: Budget) -> Plan:
    """Return a plan that the checker accepts, a proof that there is none, or neither."""
    meter = Meter(budget)
    source = Source(problem)
    model, site = Model(source, source.whole), source.site
    blank = Plan(
        status=Status.PLACED,
        weights=dict(zip(site.resources, site.weights.tolist(), strict=True)),
        order=tuple(member.name for item in model.items for member in item.members),
    )
    answerable = any(not member.excused for member in source.fixed.values())
    if answerable and (faults := broken_rules(problem, {})):
        return replace(blank, status=Status.IMPOSSIBLE, reason=f"as they are now, {faults[0]}")
    layout, fewest = Layout(model, meter), fewest_hosts(model, site.busy)
    if refusal := _find_a_plan(layout, spread_fit if problem.spread else best_fit):
        return replace(blank, status=refusal[0], reason=refusal[1])
    if budget.polish and not problem.spread:
        Packer(layout).shrink(fewest)
    plan = replace(
        blank,
        placements={
            member.name: site.hosts[layout.where[model.number[member.name]]].name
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
    """Fill the layout, or return the verdict and its reason."""
    meter, source, everything = layout.meter, layout.model.source, range(len(layout.items))
    take_preferred(layout)
    if not (stuck := Greedy(layout, fit).run(everything, stoppable=False)):
        return None
    partial = layout.snapshot()
    layout.lift(everything)
    if cause := plain_cause(layout, stuck):
        return Status.IMPOSSIBLE, cause
    # Exhaustive search settles small cases and repair suits large ones, so they take turns.
    packer = Packer(layout)
    for steps in _TURNS:
        doubts = layout.pools.doubts
        status = backtrack(layout, steps)
        if status is Status.IMPOSSIBLE and doubts == layout.pools.doubts:
            return status, explain(source, source.whole, meter)
        if status is Status.IMPOSSIBLE:
            return Status.UNDECIDED, "no order of the plugins' allocations that was tried fits"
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
            return (
                Status.UNDECIDED,
                f"the budget of {meter.limit()} ran out; a larger one may settle it",
            )
    return Status.UNDECIDED, "no plan was found, and there are too many members to try them all"
