"""Predicts on which agents Marathon would place an app. An uncertain agent is left out."""

import re
from collections.abc import Iterable, Mapping, Sequence

from nodeyard_mesos.schedule import AppSpec
from nodeyard_mesos.state import Agent, Attribute

# Regular expression features that Java and Python read differently, or that can be very slow.
_RISKY = re.compile(r"&&|\|\||--|~~|\[[^\]]*\[|\(\?(?!:)|\\[^dws\W]|\)[*+{]|\{,")
_MOST_CHOICES = 5


def unsupported(app: AppSpec) -> Sequence[str] | None:
    """Return one of the app's constraints that Nodeyard cannot evaluate, or None."""
    return next((each for each in app.constraints if not _is_supported(app, each)), None)


def allowed(app: AppSpec, agents: Iterable[Agent]) -> frozenset[str]:
    """Return the ids of the agents that suit the app, by the constraints that can be evaluated."""
    rules = [each for each in app.constraints if _is_supported(app, each)]
    return frozenset(
        agent.id
        for agent in agents
        if _is_open_to(app, agent) and all(_meets(agent.agent_info.fields, each) for each in rules)
    )


def may_suit(rules: Iterable[Sequence[str]], agent: Agent) -> bool:
    """Say whether an agent may meet a label's constraints. If unsure say yes: Marathon checks."""
    plain = (each for each in rules if "LIKE" not in each[1] or _is_plain(each[2]))
    return all(_meets(agent.agent_info.fields, each) for each in plain)


def _is_supported(app: AppSpec, constraint: Sequence[str]) -> bool:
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


def _is_open_to(app: AppSpec, agent: Agent) -> bool:
    """Say whether the app's role may use all of the agent's cores and memory."""
    roles = {"*", app.role}
    roles.intersection_update(app.accepted_resource_roles or roles)
    return all(each.role in roles for each in agent.total_resources if each.name in ("cpus", "mem"))
