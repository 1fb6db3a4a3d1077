"""Converts Nodepool's Kubernetes providers."""

from typing import Any

from nodeyard.config.nodepool import amounts
from nodeyard.config.nodepool.drafts import Draft
from nodeyard.config.nodepool.pools import Pool
from nodeyard.config.nodepool.values import Value

_NAMESPACE = "nodeyard"
_CONTAINER = "node"
_STAY_ALIVE = "while sleep 60; do :; done"
_NAMESPACE_BOUNDS = {"cores": 4, "memory": "8GiB"}


def convert(pool: Pool) -> None:
    pool.options.copy("context", pool.provider["context"])
    pool.take_limits("max-servers", "max-cores", "max-ram", inherited=True)
    pool.take_retries()
    for name, entry in pool.entry["labels"].named().items():
        label = Draft(entry)
        kind = entry["type"].text() or "pod"
        if kind == "namespace":
            _take_namespace(label, pool.entry)
        elif kind != "pod":
            entry.leave_out("its `type` is neither pod nor namespace")
            continue
        elif entry["spec"]:
            _take_spec(label)
        else:
            _take_pod(label, pool.entry)
        metadata = {key: entry[key].text_mapping() for key in ("labels", "annotations")}
        label.put("metadata", _given(metadata), entry)
        pool.add_label(name, label)
    if any("kind" not in label.values for label in pool.labels.values()):
        pool.options.put("namespace", _NAMESPACE, pool.provider)
        pool.provider.note(
            f"pods now share the namespace '{_NAMESPACE}'; create it, or change `namespace`"
        )
    _take_other_limits(pool)


def _take_other_limits(pool: Pool) -> None:
    requested = {
        name for label in pool.labels.values() for name in label.values.get("resources", ())
    }
    given = dict(pool.provider["max-resources"].pairs()) | dict(pool.entry["max-resources"].pairs())
    for name, origin in given.items():
        resource, unit = (
            ("disk", amounts.megabytes) if name == "ephemeral-storage" else (name, None)
        )
        if resource in requested:
            pool.limits.limit(resource, origin, unit)
        else:
            origin.leave_out("no label here requests it")


def _take_namespace(label: Draft, pool: Value) -> None:
    label.put("kind", "namespace", label.entry["type"])
    _take_amounts(label, pool)
    label.entry.note(
        "a namespace is now bounded, and its holder has the role `edit`; check `cores` and `memory`"
    )
    for key, amount in _NAMESPACE_BOUNDS.items():
        if label.values.get(f"max-{key}") == "unlimited":
            label.drop(f"max-{key}", "a namespace is bounded")
        if key not in label.values:
            label.put(key, label.values.pop(f"max-{key}", amount), label.entry)


def _take_pod(label: Draft, pool: Value) -> None:
    entry = label.entry
    label.copy("image", entry["image"])
    label.put(
        "image-pull-policy", entry["image-pull"].text() or "IfNotPresent", entry["image-pull"]
    )
    label.put("command", _STAY_ALIVE, entry)
    _take_amounts(label, pool)
    label.copy("node-selector", entry["node-selector"], Value.text_mapping)
    environment, references = _environment(entry["env"])
    label.put("environment", environment, entry["env"])
    container = {
        "env": references,
        "securityContext": _given({"privileged": entry["privileged"].flag()}),
        "volumeMounts": entry["volume-mounts"].data(),
    }
    spec = {
        "schedulerName": entry["scheduler-name"].text(),
        "containers": [{"name": _CONTAINER} | _given(container)] if _given(container) else None,
        "volumes": entry["volumes"].data(),
    }
    label.put("pod-spec", _given(spec), entry)


def _environment(variables: Value) -> tuple[dict[str, str], list[Any]]:
    """Return the plain variables, and those that must go into the pod spec's `env` list."""
    plain, references = {}, []
    for name, variable in variables.named().items():
        text = variable["value"].text() or ""
        if variable["valueFrom"]:
            references.append({"name": name, "valueFrom": variable["valueFrom"].data()})
        elif "$(" in text or "$$" in text:
            references.append({"name": name, "value": text})
        else:
            plain[name] = text
    return plain, references


def _take_amounts(label: Draft, pool: Value) -> None:
    def given(key: str) -> Value:
        return label.entry[key] or pool[f"default-label-{key}"]

    for key, theirs in (("cores", "cpu"), ("memory", "memory")):
        request, limit = given(theirs).number() or None, given(f"{theirs}-limit").number()
        unit = amounts.mebibytes if key == "memory" else lambda count: count
        label.put(key, unit(request), given(theirs))
        if limit is not None and limit != (request or 0):
            label.put(f"max-{key}", unit(limit) if limit else "unlimited", given(f"{theirs}-limit"))
    storage = given("storage").number() or None
    if given("storage-limit").number() not in (None, storage or 0):
        given("storage-limit").leave_out("a pod's `disk` is both its request and its limit")
    resources: dict[str, object] = {"disk": amounts.megabytes(storage)}
    entry = label.entry
    if entry["gpu"] and entry["gpu-resource"] and (device := entry["gpu-resource"].text()):
        resources[device] = entry["gpu"].number() or None
    label.put("resources", _given(resources), entry)


def _take_spec(label: Draft) -> None:
    """Convert a pod `spec`. Its first container becomes the one that commands run in."""
    origin = label.entry["spec"]
    spec = origin.data()
    match spec:
        case {"containers": [{"image": str(image)} as first, *others]}:
            label.put("image", image, origin)
        case _:
            origin.leave_out("expected `containers`, the first of them with an `image`")
            return
    if spec.pop("restartPolicy", "Never") != "Never":
        origin["restartPolicy"].leave_out("a node is never restarted")
    own = {key: value for key, value in first.items() if key not in ("name", "image")}
    label.put("pod-spec", spec | {"containers": [{"name": _CONTAINER} | own, *others]}, origin)


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, [], {})}
