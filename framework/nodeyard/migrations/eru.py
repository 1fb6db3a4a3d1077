"""Converts the node and workload records that the Eru orchestrator keeps in etcd.

The older layout has free amounts on each record, and the newer has capacity and usage by plugin.
Only a downgrade removes the newer fields, so a rerun never replaces live figures with stale ones.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nodeyard.migrations.documents import Real, parse, serialize
from nodeyard.migrations.plugin import BadRecord, Migration, Values
from nodeyard.util.text import quote

Document = dict[str, Any]
Reader = Callable[[Any, str], Any]
"""Validates a value, given its name for errors. As in Go, a missing one is its type's zero."""

_NODE_KEY = re.compile(r"/node/.+?:pod/(.+)", re.DOTALL)
_DEPLOY_KEY = re.compile(r"/deploy/.+/.+/([^/]+)/([^/]+)", re.DOTALL)


def _single(expected: str, zero: Any, *types: type) -> Reader:
    def read(value: Any, name: str) -> Any:
        if value is not None and type(value) not in types:
            raise BadRecord(f"{name} is not {expected}")
        return zero if value is None else value

    return read


def _many(kind: Any, read_item: Reader) -> Reader:
    def read(value: Any, name: str) -> Any:
        if value is None:
            return None
        if not isinstance(value, kind):
            raise BadRecord(f"{name} is not a {'map' if kind is dict else 'list'}")
        if kind is dict:
            return {key: read_item(item, f"{name}[{quote(key)}]") for key, item in value.items()}
        return [read_item(item, f"an item of {name}") for item in value]

    return read


_integer = _single("a whole number", 0, int)
_number = _single("a number", 0, int, Real)
_text = _single("text", "", str)
_object = _single("a JSON object", None, dict)
_amounts = _many(dict, _integer)
_names = _many(dict, _text)
_bindings = _many(list, _text)
_plan = _many(dict, _amounts)

# For each plugin: the newer name in `capacity` and `usage`, the older total and free fields.
_BALANCES: dict[str, list[tuple[str, str, str, Reader]]] = {
    "cpumem": [
        ("cpu_map", "init_cpu", "cpu", _amounts),
        ("memory", "init_memcap", "memcap", _integer),
        ("numa_memory", "init_numa_memory", "numa_memory", _amounts),
    ],
    "volume": [
        ("volumes", "init_volume", "volume", _amounts),
        ("storage", "init_storage_cap", "storage_cap", _integer),
    ],
}
# For each plugin: a field's newer name in `resource_args`, and its older name.
_ARGUMENTS: dict[str, list[tuple[str, str, Reader]]] = {
    "cpumem": [
        ("cpu_request", "cpu_quota_request", _number),
        ("cpu_limit", "cpu_quota_limit", _number),
        ("cpu_map", "cpu", _amounts),
        ("memory_request", "memory_request", _integer),
        ("memory_limit", "memory_limit", _integer),
        ("numa_node", "numa_node", _text),
    ],
    "volume": [
        ("volumes_request", "volume_request", _bindings),
        ("volumes_limit", "volume_limit", _bindings),
        ("volume_plan_request", "volume_plan_request", _plan),
        ("volume_plan_limit", "volume_plan_limit", _plan),
        ("storage_request", "storage_request", _integer),
        ("storage_limit", "storage_limit", _integer),
    ],
}
_ENGINE_ARGUMENTS = {
    "cpumem": {
        "cpu": "cpu_quota_limit",
        "memory": "memory_limit",
        "cpu_map": "cpu",
        "numa_node": "numa_node",
    },
    "volume": {"storage": "storage_limit"},
}
_NEITHER = "it has the resource fields of neither layout"


class Eru(Migration):
    walks = ("/node/", "/deploy/")
    etcd_prefix = "/eru"

    def keys(self, key: str) -> Sequence[str]:
        return (*_copies(key), *_resource_keys(key).values())

    def upgrade(self, key: str, values: Values) -> Values:
        record = _read_record(key, values)
        if resource_keys := _resource_keys(key):
            resources = _read_resources(resource_keys, values)
            plugins = _upgrade_node(record, resources)
            return {resource_keys[plugin]: serialize(resources[plugin]) for plugin in plugins}
        return dict.fromkeys(_copies(key), serialize(record)) if _upgrade_workload(record) else {}

    def downgrade(self, key: str, values: Values) -> Values:
        record = _read_record(key, values)
        changes: dict[str, str | None] = {}
        if resource_keys := _resource_keys(key):
            resources = _read_resources(resource_keys, values)
            plugins = _downgrade_node(record, resources)
            for plugin in plugins:
                rest = resources[plugin]
                changes[resource_keys[plugin]] = serialize(rest) if rest else None
        else:
            plugins = _downgrade_workload(record)
        return changes | dict.fromkeys(_copies(key), serialize(record)) if plugins else {}


def _copies(key: str) -> tuple[str, ...]:
    """Return the keys under which Eru stores copies of the record at `key`, if it is a record."""
    if key.startswith("/node/"):
        node = _NODE_KEY.fullmatch(key)
        return (key, f"/node/{node[1]}") if node else ()
    if not (workload := _DEPLOY_KEY.fullmatch(key)):
        raise BadRecord("its key is not /deploy/APP/ENTRY/NODE/ID")
    return key, f"/workloads/{workload[2]}", f"/node/{workload[1]}:workloads/{workload[2]}"


def _resource_keys(key: str) -> dict[str, str]:
    node = _NODE_KEY.fullmatch(key)
    return {plugin: f"/resource/{plugin}/{node[1]}" for plugin in _BALANCES} if node else {}


def _read_record(key: str, values: Values) -> Document:
    record = parse(values[key] or "")
    for copy in _copies(key):
        text = values[copy]
        if text not in (None, values[key]) and parse(text or "", f"its copy {copy}") != record:
            raise BadRecord(f"its copy {copy} differs from it; make them the same")
    return record


def _read_resources(resource_keys: Mapping[str, str], values: Values) -> dict[str, Document]:
    return {
        plugin: {} if (text := values[key]) is None else parse(text, key)
        for plugin, key in resource_keys.items()
    }


def _part(document: Document, name: str) -> Document:
    return _object(document.get(name), name) or {}


def _put(document: Document, name: str, part: Document) -> None:
    if part:
        document[name] = part
    else:
        document.pop(name, None)


def _minus(total: Any, part: Any) -> Any:
    if isinstance(total, int):
        return total - part
    return total and {key: amount - (part or {}).get(key, 0) for key, amount in total.items()}


def _node_layouts(node: Document, resources: Mapping[str, Document]) -> tuple[list[str], list[str]]:
    """Return the plugins that have only older fields, and those that have newer ones."""
    older, newer = [], []
    for plugin, balances in _BALANCES.items():
        parts = {**_part(resources[plugin], "capacity"), **_part(resources[plugin], "usage")}
        if any(name in parts for name, *_ in balances):
            newer.append(plugin)
        elif any(total in node or free in node for _, total, free, _ in balances):
            older.append(plugin)
    if not older and not newer:
        raise BadRecord(_NEITHER)
    return older, newer


def _upgrade_node(node: Document, resources: Mapping[str, Document]) -> list[str]:
    """Fill `resources`, and return the plugins whose records changed."""
    older, newer = _node_layouts(node, resources)
    # A node from before Eru had volumes gets an empty record for them.
    plugins = older if newer else list(_BALANCES)
    for plugin in plugins:
        capacity, usage = _part(resources[plugin], "capacity"), _part(resources[plugin], "usage")
        for name, total, free, read in _BALANCES[plugin]:
            capacity[name] = read(node.get(total), total)
            usage[name] = _minus(capacity[name], read(node.get(free), free))
        if plugin == "cpumem":
            capacity["cpu"] = len(capacity["cpu_map"] or ())
            capacity["numa"] = _names(node.get("numa"), "numa")
            usage["cpu"] = _number(node.get("cpuused"), "cpuused")
        resources[plugin].update(capacity=capacity, usage=usage)
    return plugins


def _downgrade_node(node: Document, resources: Mapping[str, Document]) -> list[str]:
    """Move the newer fields from `resources` to `node`, and return the plugins that had any."""
    _, plugins = _node_layouts(node, resources)
    for plugin in plugins:
        capacity, usage = _part(resources[plugin], "capacity"), _part(resources[plugin], "usage")
        for name, total, free, read in _BALANCES[plugin]:
            used = read(usage.pop(name, None), f"{plugin}'s usage.{name}")
            node[total] = read(capacity.pop(name, None), f"{plugin}'s capacity.{name}")
            node[free] = _minus(node[total], used)
            if name == "volumes":
                node["volumeused"] = sum((used or {}).values())
        if plugin == "cpumem":
            capacity.pop("cpu", None)
            node["numa"] = _names(capacity.pop("numa", None), "cpumem's capacity.numa")
            node["cpuused"] = _number(usage.pop("cpu", None), "cpumem's usage.cpu")
        _put(resources[plugin], "capacity", capacity)
        _put(resources[plugin], "usage", usage)
    return plugins


def _workload_layouts(workload: Document) -> tuple[list[str], list[str]]:
    """Return the plugins that have only older fields, and those that have newer ones."""
    older, newer = [], []
    for plugin, arguments in _ARGUMENTS.items():
        part = _part(_part(workload, "resource_args"), plugin)
        if any(name in part for name, _, _ in arguments):
            newer.append(plugin)
        elif any(name in workload for _, name, _ in arguments):
            older.append(plugin)
    if not older and not newer:
        raise BadRecord(_NEITHER)
    return older, newer


def _upgrade_workload(workload: Document) -> list[str]:
    older, newer = _workload_layouts(workload)
    plugins = older if newer else list(_ARGUMENTS)
    resources, engine = _part(workload, "resource_args"), _part(workload, "engine_args")
    for plugin in plugins:
        arguments = _ARGUMENTS[plugin]
        fields = {old: read(workload.get(old), old) for _, old, read in arguments}
        resources[plugin] = _part(resources, plugin) | {
            new: fields[old] for new, old, _ in arguments
        }
        engine |= {new: fields[old] for new, old in _ENGINE_ARGUMENTS[plugin].items()}
        if plugin == "volume":
            engine["volume"] = _mounts(fields["volume_limit"], fields["volume_plan_limit"])
    workload.update(resource_args=resources, engine_args=engine)
    return plugins


def _downgrade_workload(workload: Document) -> list[str]:
    _, plugins = _workload_layouts(workload)
    resources, engine = _part(workload, "resource_args"), _part(workload, "engine_args")
    for plugin in plugins:
        part = resources[plugin]
        for new, old, read in _ARGUMENTS[plugin]:
            workload[old] = read(part.pop(new, None), f"resource_args.{plugin}.{new}")
        _put(resources, plugin, part)
        for new in _ENGINE_ARGUMENTS[plugin]:
            engine.pop(new, None)
        if plugin == "volume":
            engine.pop("volume", None)
    _put(workload, "resource_args", resources)
    _put(workload, "engine_args", engine)
    return plugins


def _mounts(bindings: list[str] | None, plan: Document | None) -> list[str]:
    """Return the volume bindings in the container runtime's format, with their planned devices."""
    mounts = [binding for binding in bindings or () if not binding.startswith("AUTO")]
    for binding, devices in (plan or {}).items():
        if len(parts := binding.split(":")) < 3:
            raise BadRecord(
                f"the key {quote(binding)} of volume_plan_limit is not SOURCE:DEST:FLAGS[:SIZE]"
            )
        flags = parts[2].replace("m", "")
        if "o" in flags:
            flags = flags.replace("o", "").replace("r", "ro").replace("w", "wo")
        mounts += [f"{name}:{parts[1]}:{flags}:{size}" for name, size in (devices or {}).items()]
    return mounts
