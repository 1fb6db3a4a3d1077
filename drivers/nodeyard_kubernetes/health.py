"""Derives an instance's state from its pod's status."""

from collections.abc import Callable, Collection
from typing import TypeAlias

from nodeyard.sdk import DriverError, NoCapacity, Rejected, State
from nodeyard_kubernetes.api import Json
from nodeyard_kubernetes.options import CONTAINER
from nodeyard_kubernetes.waiting import is_permanent

PodState: TypeAlias = tuple[State, DriverError | None]

_NO_CONDITION: Json = {"status": None}


def pod_state(
    pod: Json, host_problem: Callable[[str], str | None], unreachable: Collection[str] = ()
) -> PodState:
    """Return a pod's state and error. A running pod has an error only while it is not ready.

    `host_problem` is called for a host that seems dead, and returns None if it is healthy. The
    hosts in `unreachable` seem dead whatever their pods report.
    """
    status = pod.get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    disruption, scheduled, ready, containers_ready = (
        conditions.get(name, _NO_CONDITION)
        for name in ("DisruptionTarget", "PodScheduled", "Ready", "ContainersReady")
    )
    # Check this first, because a pod keeps its phase while it is being deleted.
    if "deletionTimestamp" in pod["metadata"]:
        if disruption["status"] == "True":
            return State.FAILED, DriverError(_words(disruption))
        return State.DELETING, None
    if error := _failure(status):
        return State.FAILED, error
    # A kubelet sets both conditions. If it stops reporting, a controller clears only `Ready`.
    is_lowered = (
        status.get("phase") in ("Running", "Unknown")
        and ready["status"] != "True"
        and containers_ready["status"] == "True"
        and ready.get("reason") != "ReadinessGatesNotReady"
    )
    host = pod["spec"].get("nodeName", "")
    if (is_lowered or host in unreachable) and (problem := host_problem(host)):
        return State.UNKNOWN, DriverError(f"host {host} is not ready: {problem}")
    if scheduled["status"] == "False":
        kind = NoCapacity if scheduled.get("reason") == "Unschedulable" else DriverError
        return State.STARTING, kind(_words(scheduled))
    if status.get("phase") not in ("Running", "Unknown"):
        waits = (each.get("state", {}).get("waiting", {}) for each in _containers(status))
        wait = next((each for each in waits if "message" in each), None)
        return State.STARTING, DriverError(_words(wait)) if wait else None
    if ready["status"] == "True":
        return State.RUNNING, None
    return State.RUNNING, DriverError(_words(ready) or "it is not ready")


def _failure(status: Json) -> DriverError | None:
    has_ended = status.get("phase") in ("Succeeded", "Failed")
    if has_ended and (reason := status.get("reason")):
        # The kubelet refused to admit the pod, or evicted it.
        return (NoCapacity if reason.startswith("OutOf") else DriverError)(_words(status))
    for container in _containers(status):
        name, state = container["name"], container.get("state", {})
        wait, end = state.get("waiting", {}), state.get("terminated")
        # A running pod may be in use, so a sidecar that cannot restart does not fail it.
        if status.get("phase") == "Pending" and is_permanent(wait):
            return Rejected(_words(wait))
        if end and (name == CONTAINER or (has_ended and end["exitCode"])):
            ended = f"container {name} ended with status {end['exitCode']} ({_words(end)})"
            if end.get("reason") == "StartError":
                return Rejected(ended)
            hint = "" if end["exitCode"] else "; a node lasts only while its `command` runs"
            return DriverError(ended + hint)
    return DriverError(f"its phase is {status['phase']}") if has_ended else None


def _containers(status: Json) -> list[Json]:
    """Return the containers' statuses, main one first, as its end may have ended the others."""
    every = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    return sorted(every, key=lambda each: each["name"] != CONTAINER)


def _words(source: Json) -> str:
    return ": ".join(filter(None, (source.get("reason"), source.get("message"))))


def disruption(pod: Json) -> str | None:
    """Say why the cluster is taking the pod back, if it is being preempted or drained.

    A kubelet's eviction does not count, because the job's own use of memory or disk can cause it.
    """
    if not pod["metadata"].get("deletionTimestamp"):
        return None
    for each in pod.get("status", {}).get("conditions") or ():
        is_target = (each["type"], each["status"]) == ("DisruptionTarget", "True")
        if is_target and each.get("reason") in ("PreemptionByScheduler", "EvictionByEvictionAPI"):
            return ": ".join(filter(None, (each["reason"], each.get("message"))))
    return None
