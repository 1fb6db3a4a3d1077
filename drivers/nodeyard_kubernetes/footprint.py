"""Computes what a pod uses of a ResourceQuota, by the same rules as the API server."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from nodeyard.sdk import Amounts, add
from nodeyard_kubernetes.api import Json
from nodeyard_kubernetes.quantities import amount, as_amounts, our_name
from nodeyard_kubernetes.selectors import satisfies

_OBJECTS = "count/pods"
"""The quota entry that counts pod objects. Unlike `pods`, it includes finished pods."""


@dataclass(frozen=True, slots=True)
class Footprint:
    requests: Amounts
    limits: Amounts
    scopes: Mapping[str, str]
    """The quota scopes that the pod is in, each with its value if it has one."""
    has_ended: bool

    @classmethod
    def of(cls, pod: Json) -> "Footprint":
        spec = pod["spec"]
        requests, limits = _total(spec, "requests"), _total(spec, "limits")
        overhead = as_amounts(spec.get("overhead"))
        best_effort = not any(
            each.get(name) for each in (requests, limits) for name in ("cores", "memory")
        )
        terminating = spec.get("activeDeadlineSeconds") is not None
        scopes = {
            "BestEffort" if best_effort else "NotBestEffort": "",
            "Terminating" if terminating else "NotTerminating": "",
        }
        if priority := spec.get("priorityClassName"):
            scopes["PriorityClass"] = priority
        if any(term.get("namespaces") or "namespaceSelector" in term for term in _affinities(spec)):
            scopes["CrossNamespacePodAffinity"] = ""
        return cls(
            add(requests, overhead),
            add(limits, {name: overhead[name] for name in overhead.keys() & limits.keys()}),
            scopes,
            pod.get("status", {}).get("phase") in ("Succeeded", "Failed"),
        )

    def amounts(self) -> dict[str, float]:
        if self.has_ended:
            return {_OBJECTS: 1}
        limits = {f"limits.{name}": most for name, most in self.limits.items()}
        return {_OBJECTS: 1, "instances": 1, **self.requests, **limits}


@dataclass(frozen=True, slots=True)
class Rule:
    """The part of one ResourceQuota that is about pods."""

    prefix: str
    """A prefix for the resource names of a quota that covers only some of the nodes."""
    hard: Amounts
    scopes: list[Json]

    @classmethod
    def of(cls, quota: Json, *, all_are_pods: bool) -> "Rule":
        # Read the spec, because a new quota's status is empty for a moment.
        spec, hard = quota.get("spec", {}), dict[str, float]()
        for theirs, most in spec.get("hard", {}).items():
            if name := _resource(theirs):
                hard[name] = min(amount(most), hard.get(name, 2.0**62))
        scopes = [{"scopeName": name, "operator": "Exists"} for name in spec.get("scopes", ())]
        scopes += spec.get("scopeSelector", {}).get("matchExpressions", ())
        prefix = "" if all_are_pods and not scopes else f"{quota['metadata']['name']}/"
        return cls(prefix, hard, scopes)

    def limits(self) -> dict[str, float]:
        return {self.prefix + name: most for name, most in self.hard.items()}

    def covers(self, footprint: Footprint) -> bool:
        return all(satisfies(footprint.scopes.get(each["scopeName"]), each) for each in self.scopes)


def charge(footprint: Footprint, rules: Iterable[Rule]) -> dict[str, float]:
    """Return what a pod takes of the resources that the rules limit."""
    amounts = footprint.amounts()
    return {
        rule.prefix + name: amounts[name]
        for rule in rules
        if rule.covers(footprint)
        for name in rule.hard.keys() & amounts.keys()
    }


def _resource(entry: str) -> str | None:
    """Return Nodeyard's name for an entry of a quota, or None if pods do not use it."""
    if entry in ("pods", _OBJECTS):
        return "instances" if entry == "pods" else entry
    part, _, name = entry.partition(".")
    if part not in ("requests", "limits"):
        part, name = "", entry
    if name in ("cpu", "memory", "ephemeral-storage"):
        return f"limits.{our_name(name)}" if part == "limits" else our_name(name)
    is_huge, is_extended = name.startswith("hugepages-"), part == "requests" and "/" in name
    return name if is_extended or (is_huge and part != "limits") else None


def _total(spec: Json, part: str) -> dict[str, float]:
    """Return the most that the containers need at any moment."""

    def of(holder: Json) -> dict[str, float]:
        return as_amounts((holder.get("resources") or {}).get(part))

    sidecars: dict[str, float] = {}
    moments = []
    for container in spec.get("initContainers") or ():
        moments.append(add(sidecars, of(container)))
        if container.get("restartPolicy") == "Always":
            sidecars = moments[-1]
    moments.append(add(sidecars, *map(of, spec["containers"])))
    most = {name: max(each.get(name, 0) for each in moments) for name in add(*moments)}
    return most | of(spec)


def _affinities(spec: Json) -> Iterable[Json]:
    for kind in ("podAffinity", "podAntiAffinity"):
        terms = (spec.get("affinity") or {}).get(kind) or {}
        yield from terms.get("requiredDuringSchedulingIgnoredDuringExecution") or ()
        for each in terms.get("preferredDuringSchedulingIgnoredDuringExecution") or ():
            yield each["podAffinityTerm"]
