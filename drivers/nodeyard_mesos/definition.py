"""Builds the definition of the Marathon app that runs a node."""

from typing import Any

from nodeyard.sdk import LaunchSpec, Owner
from nodeyard_mesos import resources
from nodeyard_mesos.options import MesosLabel, MesosOptions

# Marathon cannot be told to run a task only once, so its restart is delayed by an hour.
_RESTART_DELAY_SECONDS = 3600


def define(spec: LaunchSpec, options: MesosOptions) -> dict[str, Any]:
    label: MesosLabel = spec.options
    owner = Owner.of(spec.tags)
    app = {
        "id": f"{options.group}/{spec.name}",
        "instances": 1,
        "labels": dict(spec.tags),
        "role": options.role,
        "user": label.user,
        "cmd" if isinstance(label.command, str) else "args": label.command,
        "env": {"NODEYARD_NODE": owner.node if owner else "", **label.environment},
        "constraints": label.constraints
        + ([["hostname", "CLUSTER", spec.host]] if spec.host else []),
        **resources.asked_by(label),
        **_container_and_ports(label),
        "backoffSeconds": _RESTART_DELAY_SECONDS,
        "maxLaunchDelaySeconds": _RESTART_DELAY_SECONDS,
        # By default, Marathon replaces a task whose host is unreachable, and later kills it.
        "unreachableStrategy": "disabled",
    }
    return {key: value for key, value in app.items() if value is not None}


def _container_and_ports(label: MesosLabel) -> dict[str, Any]:
    """Return the app's container and ports. Send an empty port list too, or Marathon adds one."""
    container = {"type": label.containerizer.upper(), "docker": {"image": label.image}}
    if label.network == "host":
        ports = [
            {"name": name, "protocol": port.protocol, "port": 0}
            for name, port in label.ports.items()
        ]
        return {"container": container if label.image else None, "portDefinitions": ports}
    mappings = [
        {
            "name": name,
            "protocol": port.protocol,
            "containerPort": port.container_port or 0,
            "hostPort": 0,
        }
        for name, port in label.ports.items()
    ]
    return {
        "container": {**container, "portMappings": mappings},
        "networks": [{"mode": "container/bridge"}],
    }
