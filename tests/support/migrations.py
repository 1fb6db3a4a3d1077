"""Eru's records, and a stand-in for etcd that can be made to die or to meet another writer."""

import json

from nodeyard.migrations.keyspace import Keyspace, Seen


def node(name="n1", **fields):
    record = {
        "name": name,
        "podname": "web",
        "init_cpu": {"0": 100, "1": 100},
        "cpu": {"0": 0, "1": 70},
        "cpuused": 1.3,
        "init_memcap": 8000,
        "memcap": 5000,
        "numa": {"0": "0", "1": "1"},
        "init_numa_memory": {"0": 4000, "1": 4000},
        "numa_memory": {"0": 1000, "1": 4000},
        "init_volume": {"/sda0": 1000, "/sda1": 500},
        "volume": {"/sda0": 900, "/sda1": 495},
        "volumeused": 105,
        "init_storage_cap": 2000,
        "storage_cap": 1800,
    }
    return dict.fromkeys((f"/node/web:pod/{name}", f"/node/{name}"), json.dumps(record | fields))


def workload(name="w1", **fields):
    record = {
        "id": name,
        "cpu_quota_request": 1.3,
        "cpu_quota_limit": 1.5,
        "cpu": {"0": 100, "1": 30},
        "memory_request": 3000,
        "memory_limit": 3500,
        "numa_node": "0",
        "volume_request": ["AUTO:/data:rwm:90"],
        "volume_limit": ["AUTO:/data:rwm:100", "/etc:/host:ro", "AUTO:/ref:ro:5"],
        "volume_plan_request": {"AUTO:/data:rwm:90": {"/sda0": 90}},
        "volume_plan_limit": {"AUTO:/data:rwm:100": {"/sda0": 100}, "AUTO:/ref:ro:5": {"/sda1": 5}},
        "storage_request": 150,
        "storage_limit": 200,
    }
    keys = (f"/deploy/app/run/n1/{name}", f"/workloads/{name}", f"/node/n1:workloads/{name}")
    return dict.fromkeys(keys, json.dumps(record | fields))


def cluster(nodes, workloads):
    records = [node(f"n{n}") for n in range(nodes)] + [workload(f"w{n}") for n in range(workloads)]
    return {key: value for record in records for key, value in record.items()}


def parsed(items):
    return {key: json.loads(value) for key, value in items.items()}


def install(directory, name, class_name, source):
    """Make a migration a plugin, and return the environment in which it is found."""
    (info := directory / "site" / f"{name}-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[nodeyard.migrations]\n{name} = {name}:{class_name}\n")
    (info.parent / f"{name}.py").write_text(source)
    return {"PYTHONPATH": str(info.parent)}


class StandIn(Keyspace):
    identity = "a stand-in"

    def __init__(self, items):
        self.items = dict(items)
        self.before_swap = self.after_swap = lambda changes: None

    def count(self, prefix):
        return len([*self.walk(prefix)])

    def walk(self, prefix):
        return iter(sorted(key for key in self.items if key.startswith(prefix)))

    def get(self, keys):
        return {key: Seen(self.items.get(key)) for key in keys}

    def swap(self, seen, changes):
        self.before_swap(changes)
        if self.get(seen) != seen:
            return False
        for key, value in changes.items():
            if value is None:
                del self.items[key]
            else:
                self.items[key] = value
        self.after_swap(changes)
        return True
