"""Chooses which of a cluster's hosts can be removed. It does no I/O."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from nodeyard.sdk.amounts import Amounts, add, subtract
from nodeyard.sdk.field_docs import with_field_docs
from nodeyard.sdk.hosts import Survey, Workload
from nodeyard.util.text import listed, plural


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True)
class Removal:
    """The choice of which hosts to take out of a cluster."""

    remove: Sequence[str]
    """The ids of the hosts to remove, empty ones first."""
    shortfall: int
    """How many fewer hosts were chosen than were asked for."""
    reasons: Mapping[str, str]
    """Maps each candidate's id to the reason why it is removed or kept."""


def choose(
    survey: Survey, candidates: Sequence[str], count: int, drain: bool, leaving: Collection[str]
) -> Removal:
    reasons, empty, busy = {}, [], []
    for host_id in candidates:
        if (jobs := survey.workloads_on(host_id)) is None:
            cause = survey.failure or "it does not answer"
            reasons[host_id] = f"its work is unknown, so it counts as busy ({cause})"
        elif jobs:
            reasons[host_id] = f"it is busy with {_named(jobs)}"
            busy.append(host_id)
        else:
            reasons[host_id] = "it is empty, but enough other hosts are being removed"
            empty.append(host_id)
    remove = empty[: max(count, 0)]
    reasons |= dict.fromkeys(remove, "it is empty")
    if drain and len(remove) < count:
        capacity = _FreeCapacity(survey, {*remove, *leaving})
        for host_id in leaving:
            capacity.reschedule(host_id)
        for host_id in sorted(busy, key=lambda each: _load(survey, each)):
            if len(remove) == count:
                break
            if obstacle := capacity.reschedule(host_id):
                reasons[host_id] = obstacle
            else:
                remove.append(host_id)
                jobs = survey.workloads_on(host_id) or []
                reasons[host_id] = f"its work can move, and fits elsewhere: {_named(jobs)}"
    return Removal(remove=remove, shortfall=max(count - len(remove), 0), reasons=reasons)


def fits(workload: Workload, free: Amounts) -> bool:
    """Say whether a workload fits. A resource missing from `free` is zero, not unlimited."""
    return all(amount <= free.get(name, 0) + 1e-6 for name, amount in workload.cost.items())


def largest_first(work: Iterable[Workload]) -> list[Workload]:
    return sorted(work, key=lambda each: [-each.cost.get(name, 0) for name in ("cores", "memory")])


class _FreeCapacity:
    """The free capacity of the remaining hosts, as workloads are moved to them in simulation."""

    def __init__(self, survey: Survey, leaving: Collection[str]) -> None:
        self._survey = survey
        self._free = {
            key: survey.free(key)
            for key, host in survey.hosts.items()
            if key in survey.work and host.alive and not host.cordoned and key not in leaving
        }
        self._arrivals: dict[str, list[Workload]] = {}
        # Waiting workloads, perhaps evicted by an earlier drain, will need capacity too.
        for job in largest_first(survey.waiting):
            if target := _place(job, self._free):
                self._arrivals.setdefault(target, []).append(job)

    def reschedule(self, host_id: str) -> str | None:
        """Move all of a host's workloads. If that is impossible, move none and return why."""
        jobs = [*(self._survey.workloads_on(host_id) or ()), *self._arrivals.get(host_id, ())]
        if pinned := next((each for each in jobs if each.pinned and each.host), None):
            return f"{pinned.id} cannot move: {pinned.pinned}"
        free = {key: amounts for key, amounts in self._free.items() if key != host_id}
        moves = []
        for job in largest_first(jobs):
            if (target := _place(job, free)) is None:
                return f"{job.id} fits on no other host"
            moves.append((target, job))
        self._free = free
        for target, job in moves:
            self._arrivals.setdefault(target, []).append(job)
        return None


def _place(job: Workload, free: dict[str, Amounts]) -> str | None:
    """Reserve the job's cost on the first host where it fits, and return that host's id."""
    hosts = (key for key in free if job.allowed_hosts is None or key in job.allowed_hosts)
    if target := next((key for key in hosts if fits(job, free[key])), None):
        free[target] = subtract(free[target], job.cost)
    return target


def _load(survey: Survey, host_id: str) -> tuple[float, int]:
    """Return the largest share of any resource that is in use, then the number of jobs."""
    jobs, capacity = survey.workloads_on(host_id) or [], survey.hosts[host_id].capacity
    used = add(*(each.cost for each in jobs))
    shares = (amount / capacity[name] for name, amount in used.items() if capacity.get(name))
    return max(shares, default=0), len(jobs)


def _named(jobs: Sequence[Workload]) -> str:
    return f"{plural(len(jobs), 'workload')} ({listed((each.id for each in jobs), most=3)})"
