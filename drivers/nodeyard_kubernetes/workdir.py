"""A working directory for a pod whose label and image name none.

Otherwise its commands would start in `/`, where a copy could overwrite the container's files. Only
the running container knows whether its image names one, so the wrapper script decides.
"""

from nodeyard.sdk import Connection
from nodeyard_kubernetes.api import Json
from nodeyard_kubernetes.options import CONTAINER

_VOLUME = "nodeyard-node"
_MOUNT = "/nodeyard-node"
_DETAIL = "working_dir"


def overlay(spec: Json) -> Json:
    """Return what to add to a pod's spec: a volume that any user can write to, on any image."""
    container = _main(spec)
    mounts = {each.get("mountPath") for each in container.get("volumeMounts") or ()}
    if container.get("workingDir") or _MOUNT in mounts:
        return {}
    mount = {"name": _VOLUME, "mountPath": _MOUNT}
    return {
        "containers": [{"name": CONTAINER, "volumeMounts": [mount]}],
        "volumes": [{"name": _VOLUME, "emptyDir": {}}],
    }


def details(spec: Json) -> dict[str, str]:
    """Return connection details that record the spec's `workingDir`, as the label may change."""
    directory = _main(spec).get("workingDir")
    return {_DETAIL: directory} if directory else {}


def candidates(connection: Connection) -> list[str]:
    """Return the possible working directories, best first, or none if the pod's spec sets one.

    The first is below the mount, so the container's user owns it, as `tar` and `git` require. The
    others are for a pod without the volume. They include its name, since `/tmp` may be shared.
    """
    if _DETAIL in connection.details:
        return []
    pod = connection.details["pod"]
    return [f"{_MOUNT}/work", f"/tmp/{pod}", f"/dev/shm/{pod}"]


def spool_directories(connection: Connection) -> list[str]:
    """Return the places for jobs' input and output. A pod may lack the volume."""
    pod = connection.details["pod"]
    others = [f"/tmp/{pod}.spool", f"/dev/shm/{pod}.spool"]
    return others if _DETAIL in connection.details else [f"{_MOUNT}/spool", *others]


def _main(spec: Json) -> Json:
    return next((each for each in spec.get("containers", ()) if each["name"] == CONTAINER), {})
