"""A simulation whose cloud has hosts, and the orders that the API would give for stacks."""

from collections import Counter

from nodeyard.engine.control import host_admin
from nodeyard.engine.stacks import commit, members, operations
from nodeyard.engine.state.caller import ADMIN
from nodeyard.placement.stack_file import read_stack
from nodeyard.sdk import Owner, add
from tests.support.simulation import provider

LABELS = {"small": {"cores": 1}, "large": {"cores": 4}}


def hosts(count=4, cores=4, **each):
    """Return h1, h2, …: two in each rack, and two racks in each zone."""
    return {
        f"h{n + 1}": {
            "rack": f"r{n // 2 + 1}",
            "zone": f"z{n // 4 + 1}",
            "capacity": {"cores": cores, "memory": "64GiB"},
        }
        | each
        for n in range(count)
    }


def lab(site=None, options=None, labels=LABELS, placement=None, **settings):
    options = {"hosts": site or hosts()} | (options or {})
    return provider(labels, options, placement=placement or {"dead-after": "60s"}, **settings)


def stack(name="shop", rule=None, level="host", named=None, **nodes):
    """Each node is a label and a count, or a whole entry. `rule` is a group of them all."""
    entries = {
        key: each if isinstance(each, dict) else {"label": each[0], "count": each[1]}
        for key, each in nodes.items()
    }
    group = {"type": rule, "level": level, "members": list(entries)}
    group |= {"name": named} if named else {}
    return {"name": name, "nodes": entries, "groups": {"rule": group} if rule else {}}


APART = stack(rule="diversity", db=("small", 3))


def distinct(placed):
    return len(set(placed.values())) == len(placed)


class Stacks:
    def __init__(self, sim):
        self.sim = sim

    def order(self, order, dry_run=False):
        """Return each member's action."""
        sim = self.sim
        drafts = order(sim.state)
        plans = sim.coordinator.planner.search([draft.problem for draft in drafts], 5)
        if plans[-1].status != "placed":
            raise commit.why_unplaced(drafts, plans)
        draft = commit.still_good(order(sim.state), drafts[len(plans) - 1], plans[-1])
        found = commit.changes(sim.state, draft, plans[-1])
        if not dry_run:
            sim.do(commit.carry_out, draft, plans[-1])
        return {change.member: change.action for change in found}

    def apply(self, data, dry_run=False, caller=ADMIN):
        spec = read_stack(data)
        return self.order(lambda state: operations.apply(state, spec, caller), dry_run)

    def ready(self, data):
        self.apply(data)
        self.settle(data["name"])
        return self.hosts(data["name"])

    def settle(self, name="shop", state="ready", within=600):
        self.sim.until(lambda: self.state(name) == state, within)

    def replan(self, chosen=(), candidates=None, name="shop"):
        return self.order(lambda state: operations.replan(state, name, chosen, candidates))

    def migrate(self, member, excluded=(), replace=False, name="shop"):
        return self.order(
            lambda state: operations.migrate(state, name, member, excluded, may_replace=replace)
        )

    def delete(self, name="shop"):
        self.sim.do(commit.delete, name)

    def disable(self, host, evacuate=False, replace=False):
        self._tell(host_admin.disable, host, "repairs", evacuate=evacuate, replace=replace)

    def enable(self, host):
        self._tell(host_admin.enable, host)

    def beat(self, *names):
        for name in names:
            self._tell(host_admin.heartbeat, name)

    def _tell(self, order, host, *more, **terms):
        self.sim.do(
            lambda state: order(state, host_admin.find(state, host, None), host, *more, **terms)
        )

    def state(self, name="shop"):
        return members.condition(self.sim.state, self.sim.state.stacks[name])

    def node(self, member, name="shop"):
        return members.node_of(self.sim.state, self.sim.state.stacks[name].lease_of(member))

    def server(self, member, name="shop"):
        node = self.node(member, name)
        found = (each for each in self.sim.servers(node.provider) if each.tags)
        return next(each for each in found if Owner.of(each.tags).node == node.id)

    def hosts(self, name="shop"):
        """Return each member's host, by the cloud's own word."""
        names = self.sim.state.stacks[name].record.members
        return {member: self.server(member, name).host for member in names}

    def planned(self, name="shop"):
        kept = self.sim.state.stacks[name]
        return {member: members.host_of(kept.lease_of(member)) for member in kept.record.members}

    @property
    def fleet(self):
        return next(iter(self.sim.state.providers.values())).hosts

    def health(self):
        return {name: known.health for name, known in self.fleet.by_name.items()}

    def booked(self):
        """Return the cores that the engine keeps on each host."""
        found = (booking for booking, _ in self.fleet.bookings.values())
        return +Counter(add(*({each.host: each.amounts["cores"]} for each in found)))

    def used(self):
        """Return the cores that servers really take of each host."""
        servers = (each for each in self.sim.servers() if each.host)
        return +Counter(add(*({each.host: each.cost["cores"]} for each in servers)))
