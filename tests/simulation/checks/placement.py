"""No full host is picked, and stacks keep their rules."""

import math

from nodeyard.engine.stacks import members
from nodeyard.engine.state.calls import Launch, Migrate
from nodeyard.model.records import Lease, Node
from tests.simulation.checks.base import Check
from tests.simulation.cloud import node_of


class FullHosts(Check):
    name = "hosts"

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self.told = {}
        """By node or lease, and host: what others used there when it was picked."""
        self._before = {}
        """By host, what others used before this batch."""

    def answered(self, batch, records, first):
        for record in records if self.witness.hosts else ():
            if isinstance(record, Node) and (booking := (record.move or record).booking):
                picked = self.told.get((record.lease, booking.host), self._foreign(booking.host))
                self.told.setdefault((record.id, booking.host), picked)
            elif isinstance(record, Lease) and record.site and (booking := record.site.booking):
                # A plan can be booked before a listing that arrives in the same batch.
                used = min(self._foreign(booking.host), self._before.get(booking.host, math.inf))
                self.told.setdefault((record.id, booking.host), used)
        self._before = {host: self._foreign(host) for host in self.witness.hosts.get("east", ())}

    def began(self):
        """Nothing is known of what was picked in a commit that was never acknowledged."""
        for node in self.server.state.nodes.values():
            if booking := (node.move or node).booking:
                self.told.setdefault((node.id, booking.host), 0)
        for lease in self.server.state.leases.values():
            if lease.site and lease.site.booking:
                self.told.setdefault((lease.id, lease.site.booking.host), 0)

    def started(self, call):
        if not (isinstance(call, Launch | Migrate) and call.booking):
            return
        witness, host = self.witness, call.booking.host
        unsure = witness.misplaced | witness.obscured
        load = min(self.told.get((call.owner.node, host), 0), self._foreign(host))
        load += sum(
            server.cost["cores"]
            for server in witness.servers(self.server.clouds[call.provider])
            if host in (server.host, server.moving_to) and not server.fault
            if witness.has_record(node := node_of(server)) and node not in unsure
        )
        load += sum(
            cores
            for other, cores in witness.in_flight.items()
            if other.booking and other.booking.host == host
            if other is call or not (other.overdue or other.owner.node in unsure)
        )
        if load > (cores := self.server.world.hosts[host]["capacity"]["cores"]):
            self.fail(f"{call.owner.node} brings host {host} to {load:g} of {cores} cores")

    def _foreign(self, host):
        reported = self.witness.hosts.get("east", {}).get(host)
        return reported.usage.get("cores", 0) if reported else 0


class StackRules(Check):
    name = "stacks"

    def answered(self, batch, records, first):
        if any(event.kind in ("lease.active", "node.moved") for event in batch.events):
            self.stepped()

    def stepped(self):
        for stack in self.server.state.stacks.values():
            if complaint := self.why_broken(stack):
                self.fail(f"in stack {stack.name}, {complaint}")

    def why_broken(self, stack, at_rest=False):
        """At rest all has been listed, so nothing is excused but a stack that shows its trouble."""
        state, witness, world = self.server.state, self.witness, self.server.world
        (rule, level), cloud = world.rules[stack.name], self.server.clouds[stack.record.provider]
        unsure = set() if at_rest else witness.misplaced | witness.obscured
        servers = [
            server
            for server in witness.servers(cloud)
            if server.host and server.gone_at is None and not server.fault
            if (node := state.nodes.get(node_of(server))) and node.state != "deleting"
            if node.id not in unsure and node.instance_id == server.id
        ]
        serving = {
            node.id
            for member in stack.record.members
            if (node := members.node_of(state, stack.lease_of(member))) and node.state == "in-use"
        }
        hosts = [server.host for server in servers if node_of(server) in serving]
        domains = [host if level == "host" else world.hosts[host]["rack"] for host in hosts]
        if rule == "diversity" and len(set(domains)) < len(domains):
            return f"members that must be apart are on {hosts}"
        if rule == "affinity" and len(set(domains)) > 1:
            # They move one by one, and a move can fail.
            shows = members.condition(state, stack) != "ready" or not state.is_verified(
                state.providers[cloud.name]
            )
            return None if shows else f"members that must be together are on {hosts}"
        for server in servers if rule == "exclusivity" else ():
            node = state.nodes[node_of(server)]
            lease = state.leases.get(node.lease)
            is_kin = bool(lease and lease.site and lease.site.stack == stack.name)
            # A restore takes a launching member's node from its lease, and leaves it where it is.
            is_kin |= node.bespoke and not node.lease and node.id in witness.restored_nodes
            if server.host in hosts and not is_kin:
                return f"{node.id} shares the exclusive host {server.host}"
        return None
