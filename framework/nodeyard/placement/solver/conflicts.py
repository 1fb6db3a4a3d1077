"""Shrinks an impossible problem to a few members and rules that conflict by themselves."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from nodeyard.placement.problem import Colocation, Status
from nodeyard.placement.solver.backtrack import backtrack
from nodeyard.placement.solver.budget import Meter
from nodeyard.placement.solver.causes import plain_cause
from nodeyard.placement.solver.greedy import Greedy
from nodeyard.placement.solver.heuristics import best_fit
from nodeyard.placement.solver.layout import Layout
from nodeyard.placement.solver.model import Model, Part, Source
from nodeyard.util.text import listed

_T = TypeVar("_T")

# Shrinking only improves the message, so its effort is limited whatever the budget.
_SHRINKING_STEPS = 30_000
_TRIAL_STEPS = 2_000


def _is_impossible(source: Source, part: Part, meter: Meter) -> bool:
    """Return whether a short search proves that the part cannot be placed."""
    meter.spend(10 + len(part.members) + len(part.groups) + len(source.fixed) / 10)
    layout = Layout(Model(source, part), meter)
    if not (stuck := Greedy(layout, best_fit).run(range(len(layout.items)))):
        return False
    layout.lift(range(len(layout.items)))
    if not all(map(layout.options, stuck)) or plain_cause(layout, stuck):
        return True
    unproven = layout.pools.unproven
    status = backtrack(layout, _TRIAL_STEPS)
    return status is Status.IMPOSSIBLE and layout.pools.unproven == unproven


def explain(source: Source, part: Part, meter: Meter) -> str:
    """Describe the smallest subset of an impossible part that is still provably impossible."""
    until = meter.steps + _SHRINKING_STEPS

    def shrunk(things: Sequence[_T], trial: Callable[[list[_T]], Part]) -> list[_T]:
        kept, size = list(things), len(things)
        while size:
            end = len(kept)
            while end > 0 and meter.within(until):
                start = max(end - size, 0)
                if _is_impossible(source, trial(kept[:start] + kept[end:]), meter):
                    del kept[start:end]
                end = start
            size = (size + 1) // 2 if size > 1 else 0
        return kept

    part = replace(part, groups=shrunk(part.groups, lambda kept: replace(part, groups=kept)))
    limits = shrunk(part.colocations, lambda kept: replace(part, colocations=kept))
    part = replace(part, colocations=limits)
    part = replace(part, members=shrunk(part.members, lambda kept: replace(part, members=kept)))
    layout = Layout(Model(source, part), meter)
    return plain_cause(layout, layout.unplaced()) or _described(part)


def _described(part: Part) -> str:
    names = listed(member.name for member in part.members)
    rules = [f"group {g.name} ({g.level} {g.rule})" for g in part.groups]
    rules += map(_limit, part.colocations)
    if len(part.members) == 1:
        return f"no host with capacity for member {names} satisfies {listed(rules)}"
    if rules:
        return f"members {names} cannot all be placed under {listed(rules)}"
    return f"members {names} do not fit together on their allowed hosts"


def _limit(limit: Colocation) -> str:
    where = "on a host" if limit.beside == limit.of else f"beside {limit.beside}"
    return f"the limit of {limit.most} {limit.of} {where}"
