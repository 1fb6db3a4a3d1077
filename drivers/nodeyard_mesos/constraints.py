"""Which agents Marathon would put an app on. A doubt counts as no."""

import re
from collections.abc import Iterable, Mapping, Sequence

from nodeyard_mesos.schedule import Placed
from nodeyard_mesos.state import Agent, Attribute

# Java and Python read these differently, or can take very long over them.
_RISKY = re.compile(r"&&|\|\||--|~~|\[[^\]]*\[|\(\?(?!:)|\\[^dws\W]|\)[*+{]|\{,")
_MOST_CHOICES = 5


def unfollowed(app: Placed) -> Sequence[str] | None:
    """Return a constraint that a set of hosts cannot stand for, if the app has one."""
    return next((each for each in app.constraints if not _can_follow(app, each)), None)


def allowed(app: Placed, agents: Iterable[Agent]) -> frozenset[str]:
    """Return the ids of the agents that suit the app, by the constraints that we can follow."""
    rules = [each for each in app.constraints if _can_follow(app, each)]
    return frozenset(
        agent.id
        for agent in agents
        if _is_open_to(app, agent) and all(_meets(agent.agent_info.fields, each) for each in rules)
    )


def may_suit(rules: Iterable[Sequence[str]], agent: Agent) -> bool:
    """Judge by a label's constraints. Here a doubt counts as yes, since Marathon checks again."""
    plain = (each for each in rules if "LIKE" not in each[1] or _is_plain(each[2]))
    return all(_meets(agent.agent_info.fields, each) for each in plain)


def _can_follow(app: Placed, constraint: Sequence[str]) -> bool:
    match constraint:
        case [_, "LIKE" | "UNLIKE", pattern]:
            return _is_plain(pattern)
        case [_, "IS" | "CLUSTER", value] if value:
            return True
        case [_, "UNIQUE" | "MAX_PER" | "GROUP_BY" | "CLUSTER", *_]:
            # These depend on where the app's other tasks are, and on where those go.
            return app.instances == 1 and len(app.tasks) <= 1
    return False


def _is_plain(pattern: str) -> bool:
    if _RISKY.search(pattern) or sum(map(pattern.count, "*+?{(")) > _MOST_CHOICES:
        return False
    try:
        re.compile(pattern)
    except (re.error, OverflowError):
        return False
    return bool(pattern)


def _meets(fields: Mapping[str, str | None], constraint: Sequence[str]) -> bool:
    field, operator, *rest = constraint
    if field not in fields:
        return operator == "UNLIKE"
    if (found := fields[field]) is None:
        return False
    value = rest[0] if rest else ""
    if operator in ("LIKE", "UNLIKE"):
        return bool(re.fullmatch(value, found, re.ASCII)) == (operator == "LIKE")
    if operator == "IS" and re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return found == Attribute(name=field, scalar=float(value)).value
    return operator not in ("IS", "CLUSTER") or value in ("", found)


def _is_open_to(app: Placed, agent: Agent) -> bool:
    """Whether the app may use all of the agent's cores and memory, which count as its room."""
    roles = {"*", app.role}
    roles.intersection_update(app.accepted_resource_roles or roles)
    return all(each.role in roles for each in agent.total_resources if each.name in ("cpus", "mem"))
