"""How a pod is doing, from its status."""

from collections.abc import Callable, Collection
from typing import TypeAlias

from nodeyard.sdk import DriverError, NoCapacity, Rejected, State
from nodeyard_kubernetes.api import Json
from nodeyard_kubernetes.options import CONTAINER

Verdict: TypeAlias = tuple[State, DriverError | None]

# The kubelet would try these again for ever.
_HOPELESS = {
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "RunContainerError",
}
_KUBELET_IS_BUSY = "pull QPS exceeded"
_NO_CONDITION: Json = {"status": None}


def judge(
    pod: Json, host_trouble: Callable[[str], str | None], silent: Collection[str] = ()
) -> Verdict:
    """Return the state and its cause. A running pod has a cause only while it is not ready.

    `host_trouble` is asked about a host that seems dead, and returns None if it is not. The
    `silent` hosts seem so whatever their pods say.
    """
    status = pod.get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    disruption, scheduled, ready, containers_ready = (
        conditions.get(name, _NO_CONDITION)
        for name in ("DisruptionTarget", "PodScheduled", "Ready", "ContainersReady")
    )
    # Its phase stays as it was until the very end.
    if "deletionTimestamp" in pod["metadata"]:
        if disruption["status"] == "True":
            return State.FAILED, DriverError(_words(disruption))
        return State.DELETING, None
    if error := _failure(status):
        return State.FAILED, error
    # A kubelet sets the two together. When it is silent, a controller lowers only the first.
    is_lowered = (
        status.get("phase") in ("Running", "Unknown")
        and ready["status"] != "True"
        and containers_ready["status"] == "True"
        and ready.get("reason") != "ReadinessGatesNotReady"
    )
    host = pod["spec"].get("nodeName", "")
    if (is_lowered or host in silent) and (trouble := host_trouble(host)):
        return State.UNKNOWN, DriverError(f"host {host} is not ready: {trouble}")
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
        # The kubelet turned it away, or evicted it.
        return (NoCapacity if reason.startswith("OutOf") else DriverError)(_words(status))
    for container in _containers(status):
        name, state = container["name"], container.get("state", {})
        wait, end = state.get("waiting", {}), state.get("terminated")
        if wait.get("reason") in _HOPELESS and _KUBELET_IS_BUSY not in wait.get("message", ""):
            return Rejected(_words(wait))
        if end and (name == CONTAINER or (has_ended and end["exitCode"])):
            ended = f"container {name} ended with status {end['exitCode']} ({_words(end)})"
            if end.get("reason") == "StartError":
                return Rejected(ended)
            hint = "" if end["exitCode"] else "; a node lasts only while its `command` runs"
            return DriverError(ended + hint)
    return DriverError(f"its phase is {status['phase']}") if has_ended else None


def _containers(status: Json) -> list[Json]:
    """The main container comes first, since the others may have ended because of it."""
    every = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    return sorted(every, key=lambda each: each["name"] != CONTAINER)


def _words(source: Json) -> str:
    return ": ".join(filter(None, (source.get("reason"), source.get("message"))))
