"""Matches selectors and tolerations by the same rules as the Kubernetes scheduler."""

import re
from collections.abc import Iterable, Mapping

from nodeyard_kubernetes.api import Json


def selects(selector: Json | None, labels: Mapping[str, str]) -> bool:
    """Match a label selector. An empty one matches everything, and a missing one nothing."""
    return (
        selector is not None
        and selector.get("matchLabels", {}).items() <= labels.items()
        and _meets(selector.get("matchExpressions", ()), labels)
    )


def selects_node(selector: Json, name: str, labels: Mapping[str, str]) -> bool:
    """Match a node selector. Any one term is enough, but an empty term matches nothing."""
    return any(
        _meets(term.get("matchExpressions", ()), labels)
        and _meets(term.get("matchFields", ()), {"metadata.name": name})
        for term in selector.get("nodeSelectorTerms") or ()
        if any(term.values())
    )


def tolerates(toleration: Json, taint: Json) -> bool:
    if any(toleration.get(part) not in (None, "", taint[part]) for part in ("key", "effect")):
        return False
    operator = toleration.get("operator") or "Equal"
    is_equal = toleration.get("value", "") == taint.get("value", "")
    return operator == "Exists" or (operator == "Equal" and is_equal)


def _meets(requirements: Iterable[Json], labels: Mapping[str, str]) -> bool:
    return all(satisfies(labels.get(each["key"]), each) for each in requirements)


def satisfies(value: str | None, requirement: Json) -> bool:
    """Match one expression of a selector. `value` is None if the label is absent."""
    operator, values = requirement["operator"], requirement.get("values", [])
    match operator:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt" if value and len(values) == 1 and all(map(_is_whole, (value, *values))):
            return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])
    return False


def _is_whole(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?[0-9]{1,19}", text))
