"""Converts Nodepool's static providers."""

from nodeyard.config.nodepool import amounts, names
from nodeyard.config.nodepool.drafts import Draft
from nodeyard.config.nodepool.pools import Pool
from nodeyard.config.nodepool.values import Value

_USER = "zuul"


class Machines:
    """The file's static machines. Each joins one provider only, or its slots would count twice."""

    def __init__(self) -> None:
        self._homes: dict[tuple[object, ...], tuple[Pool, Draft]] = {}

    def convert(self, pool: Pool) -> None:
        pool.take_limits("max-servers")
        if pool.entry["max-servers"]:
            pool.entry["max-servers"].note(
                "this limit now applies, although Nodepool ignores it for static nodes"
            )
        machines = []
        for entry in pool.entry["nodes"].entries():
            if (machine := _machine(entry, pool)) and self._settle(machine, pool):
                machines.append(machine)
        chosen = names.choose([machine.values["address"] for machine in machines])
        for name, machine in zip(chosen, machines, strict=True):
            if name == machine.values["address"]:
                del machine.values["address"]
        by_name = {name: each.values for name, each in zip(chosen, machines, strict=True)}
        pool.options.put("machines", by_name, pool.entry["nodes"])
        timeouts = [machine.entry["timeout"] for machine in machines]
        if timeouts:
            longest = max(timeouts, key=lambda timeout: timeout.number() or 0)
            pool.options.put("connect-timeout", amounts.duration(longest.number()), longest)

    def _settle(self, machine: Draft, pool: Pool) -> bool:
        """Return whether the machine is new. A repeat adds its labels to the first entry."""
        values = machine.values
        login = (values["address"].lower(), values.get("port", 22), values.get("user"))
        home, first = self._homes.setdefault(login, (pool, machine))
        for label in values["labels"]:
            home.labels.setdefault(label, Draft(machine.entry["labels"]))
        if first is not machine:
            first.values["labels"] = list(dict.fromkeys(first.values["labels"] + values["labels"]))
            machine.entry.leave_out("the same login is listed above, and now has these labels too")
        return first is machine


def _machine(entry: Value, pool: Pool) -> Draft | None:
    machine = Draft(entry)
    labels = [label for text in entry["labels"].texts() for label in text.split()]
    slots = entry["max-parallel-jobs"].number()
    machine.copy("address", entry["name"])
    port = entry["connection-port"] or entry["ssh-port"]
    machine.copy("port", port, Value.number)
    machine.put("user", entry["username"].text() or _USER, entry["username"])
    machine.put("labels", list(dict.fromkeys(labels)), entry["labels"])
    machine.put("slots", slots, entry["max-parallel-jobs"])
    machine.copy("host-keys", entry["host-key"], Value.texts)
    if not machine.values.get("address") or not labels:
        entry.leave_out("it needs a `name` and `labels`")
    elif (entry["connection-type"].text() or "ssh") != "ssh":
        entry.leave_out("static machines are reached over SSH only")
    elif slots is not None and slots < 1:
        entry.leave_out("it takes no jobs")
    elif "host-keys" not in machine.values:
        entry.leave_out("it needs a `host-key`; add one from ssh-keyscan, and import again")
    elif not machine.fit(pool.driver.provider_options, "machines", "unnamed"):
        return None
    elif port and "port" not in machine.values:
        entry.leave_out("without its port, the login might reach another machine")
    else:
        if entry["host-key-checking"].flag() is False:
            entry["host-key-checking"].leave_out("host keys are always checked")
        return machine
    return None
