"""What the stand-in's Marathon accepts as an app, and the defaults that it adds."""

import re

_PART = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_DEFAULTS = {
    "instances": 1,
    "cpus": 1,
    "mem": 128,
    "disk": 0,
    "gpus": 0,
    "labels": {},
    "networks": [{"mode": "host"}],
    "backoffSeconds": 1,
    "backoffFactor": 1.15,
    "maxLaunchDelaySeconds": 300,
    "unreachableStrategy": {"inactiveAfterSeconds": 0, "expungeAfterSeconds": 0},
    # Fields on which the `marathon` package's models fail.
    "tty": False,
    "resourceLimits": {},
}


def with_defaults(body, role):
    app = _DEFAULTS | {"role": role} | body | {"id": "/" + body["id"].strip("/")}
    if _on_host_network(app):
        return {"portDefinitions": [{"port": 0, "name": "default"}]} | app
    mappings = {"portMappings": [{"containerPort": 0, "hostPort": 0, "name": "default"}]}
    return app | {"container": mappings | app.get("container", {})}


def ports_of(app):
    return app["portDefinitions"] if _on_host_network(app) else app["container"]["portMappings"]


def image_of(app):
    return app.get("container", {}).get("docker", {}).get("image")


def faults(app, default_role):
    """Yield the path and the words of each rule that the app breaks."""
    segments = app["id"].split("/")[1:]
    well_formed = all(re.fullmatch(rf"{_PART}(\.{_PART})*", each) for each in segments)
    if not well_formed or segments[-1] in ("restart", "tasks", "versions"):
        yield "/id", "is not a valid path"
    commands = [key for key in ("cmd", "args") if app.get(key)]
    if len(commands) == 2 or not (commands or image_of(app)):
        yield "/", "needs one of 'cmd' and 'args', or a container"
    if app["role"] not in (default_role, segments[0]):
        yield "/role", f"got {app['role']}, expected one of: [{default_role}, {segments[0]}]"
    if app["gpus"] and app.get("container", {}).get("type") == "DOCKER":
        yield "/", "GPUs need the Mesos containerizer"
    if not _on_host_network(app) and "portDefinitions" in app:
        yield "/portDefinitions", "are for the host network only"
    for position, (_, operator, *value) in enumerate(app.get("constraints", ())):
        if operator.endswith("LIKE") and not _is_pattern(*value):
            yield f"/constraints({position})", "is not a valid regular expression"


def meets(agent, constraint):
    field, operator, *value = constraint
    found = agent.hostname if field.lstrip("@") == "hostname" else agent.attributes.get(field)
    if found is None:
        return operator == "UNLIKE"
    if operator.endswith("LIKE"):
        return bool(re.fullmatch(value[0], found)) == (operator == "LIKE")
    # The others count within the app, so its only task always passes.
    return operator not in ("IS", "CLUSTER") or value in ([], [found])


def _on_host_network(app):
    return app["networks"][0]["mode"] == "host"


def _is_pattern(text=None):
    try:
        return bool(text and re.compile(text))
    except re.error:
        return False
