"""The order in which the methods are tried, and the plan that comes of it."""

import math
from dataclasses import replace

import numpy as np

from nodeyard.placement.checker import broken_rules, check
from nodeyard.placement.problem import Plan, Problem, Status
from nodeyard.placement.solver.backtrack import backtrack
from nodeyard.placement.solver.bounds import fewest_hosts
from nodeyard.placement.solver.budget import Budget, Meter
from nodeyard.placement.solver.causes import plain_cause
from nodeyard.placement.solver.choosing import best_fit, spread_fit
from nodeyard.placement.solver.conflicts import explain
from nodeyard.placement.solver.greedy import Greedy, take_preferred
from nodeyard.placement.solver.layout import Layout
from nodeyard.placement.solver.model import Model, Source


def solve(problem: Problem, budget: Budget) -> Plan:
    """Return a plan that the checker accepts, a proof that there is none, or neither."""
    meter = Meter(budget)
    source = Source(problem)
    model, site = Model(source, source.whole), source.site
    blank = Plan(
        status=Status.PLACED,
        weights=dict(zip(site.resources, site.weights.tolist(), strict=True)),
        order=tuple(member.name for item in model.items for member in item.members),
        least_hosts=fewest_hosts(model, np.zeros(site.size, dtype=bool)),
    )
    answerable = any(not member.excused for member in source.fixed.values())
    if answerable and (faults := broken_rules(problem, {})):
        return replace(blank, status=Status.IMPOSSIBLE, reason=f"as they are now, {faults[0]}")
    layout = Layout(model, meter)
    everything = range(len(model.items))
    take_preferred(layout)
    if stuck := Greedy(layout, spread_fit if problem.spread else best_fit).run(everything, False):
        layout.lift(everything)
        if cause := plain_cause(layout, stuck):
            return replace(blank, status=Status.IMPOSSIBLE, reason=cause)
        doubts = layout.pools.doubts
        status = backtrack(layout, math.inf)
        if status is Status.IMPOSSIBLE and doubts == layout.pools.doubts:
            return replace(blank, status=status, reason=explain(source, source.whole, meter))
        if status is not Status.PLACED:
            reason = f"the budget of {meter.limit()} ran out; a larger one may settle it"
            return replace(blank, status=Status.UNDECIDED, reason=reason)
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
