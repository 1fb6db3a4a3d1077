"""Promise 10: a lease gets a node that has answered, and of which the driver has been told."""

import math

from nodeyard.engine.state.calls import Check as CheckCall
from nodeyard.engine.state.calls import Grant, Probe
from nodeyard.model.records import Node
from tests.simulation.checks.base import Check


class Readiness(Check):
    name = "promise 10"

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self.last_seen = {}
        """By node, its state and its lease after the last batch."""
        self.given_at, self.answered_at, self.assigned = {}, {}, {}
        self._found_well = set()

    def performed(self, call):
        if not isinstance(call, CheckCall | Probe | Grant):
            return
        node = call.owner.node
        if isinstance(call, Grant):
            first = self.assigned.setdefault(node, call.holder.lease)
            if first != call.holder.lease and node not in self.witness.restored_nodes:
                self.fail(f"{node} was assigned to {first}, and now to {call.holder.lease}")
        elif self.server.clouds[call.provider].probe(call.instance.id):
            self._found_well.add(call)

    def heard(self, call, result):
        if call in self._found_well and result is True:
            self.answered_at[call.owner.node] = self.server.now

    def answered(self, batch, records, first):
        for node in (each for each in records if isinstance(each, Node)):
            state, lease = self.last_seen.get(node.id, (None, None))
            self.last_seen[node.id] = node.state, node.lease
            if node.lease != lease:
                self.given_at[node.id] = self.server.now
            is_handed_over = node.state == "in-use" and state in ("launching", "ready")
            if is_handed_over and not first and node.id not in self.witness.restored_nodes:
                self._see_handover(node)

    def _see_handover(self, node):
        has, config = self.server.world.has, self.server.coordinator.adapters[node.provider].config
        if has("assign") and self.assigned.get(node.id) != node.lease:
            self.fail(f"{node.id} goes to {node.lease}, and its driver has not been told")
        if config.settings.ready_check == "none" or node.label == "worker":
            return
        since = self.given_at[node.id] if has("probe-before-lease") else 0
        if self.answered_at.get(node.id, -math.inf) < since:
            self.fail(f"{node.id} goes to {node.lease}, and has not answered since {since:.0f}s")
