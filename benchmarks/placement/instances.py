"""Packing instances, in the format that docs/internals/solver.md describes."""

import json
from dataclasses import dataclass
from pathlib import Path

from nodeyard.placement.problem import (
    Colocation,
    Demand,
    Group,
    Host,
    Level,
    Member,
    Problem,
    Rule,
)

MOST_HOSTS = 10_000


@dataclass(frozen=True)
class Instance:
    name: str
    problem: Problem
    best_known: int | None
    lower_bound: int | None


def read(path: Path) -> Instance:
    data = json.loads(path.read_text())
    members = []
    for item in data["items"]:
        kind, demand = str(item["id"]), Demand(amounts=item["demand"])
        names = [f"{kind}-{n}" for n in range(item.get("count", 1))]
        members += [Member(name=name, kind=kind, demand=demand) for name in names]
    count = min(len(members), MOST_HOSTS)
    problem = Problem(
        hosts=[Host(name=f"h{n}", capacity=data["capacity"]) for n in range(count)],
        members=members,
        groups=[
            Group(name=f"g{n}", rule=Rule.DIVERSITY, level=Level.HOST, members=(f"{a}-0", f"{b}-0"))
            for n, (a, b) in enumerate(data.get("conflicts", ()))
        ],
        colocations=[
            Colocation(beside=str(beside), of=str(of), most=most)
            for beside, of, most in data.get("colocation_limits", ())
        ],
    )
    return Instance(data["name"], problem, data["best_known"], data.get("lower_bound"))
