"""The usage history counts everything once, and a pool that sizes itself keeps to its max."""

import json
from collections import Counter

from nodeyard.model.records import Node
from tests.simulation.checks.base import Check
from tests.simulation.cloud import node_of
from tests.support import usage

_ROUNDING_SECONDS = 0.5


class Usage(Check):
    name = "usage"

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self.leases = set()
        self.held_since = {}
        """When the store first said that each node has a holder."""
        self.least = self.most = 0.0
        """The seconds of nodes with holders. The least leaves out nodes that went unnoticed."""

    def committed(self, changes):
        for key, text in changes.items():
            kind, _, name = key.partition("/")
            if kind == "leases" and text:
                self.leases.add(name)
            elif kind == "nodes":
                self._follow(name, bool(text) and json.loads(text)["state"] in ("in-use", "held"))

    def _follow(self, node, has_holder):
        if has_holder:
            self.held_since.setdefault(node, self.server.now)
        elif node in self.held_since:
            seconds = self.server.now - self.held_since.pop(node)
            servers = (
                each for cloud in self.server.clouds.values() for each in cloud.things("server")
            )
            is_there = node in map(node_of, servers) and node not in self.witness.obscured
            self.most += seconds
            self.least += seconds * is_there

    def settled(self):
        if self.witness.has_restored or self.witness.clock_jumped:
            return
        counts = Counter(each.id for each in usage.past_leases(self.server))
        if wrong := [each for each in self.leases | counts.keys() if counts[each] != 1]:
            self.fail(f"{wrong[0]} is in the history {counts[wrong[0]]} times")
        for by in ("tenant", "metadata.any"):  # one reads the totals, and the other the details
            total = usage.report(self.server, by).total
            seconds = (total.busy_node_hours + total.held_node_hours) * 3600
            if total.leases != len(self.leases):
                self.fail(f"by {by}, {total.leases} of {len(self.leases)} leases are counted")
            if not self.least - _ROUNDING_SECONDS <= seconds <= self.most + _ROUNDING_SECONDS:
                self.fail(
                    f"by {by}, {seconds:.1f}s are counted for {self.least:.1f}s to {self.most:.1f}s"
                )


class PoolSizes(Check):
    name = "warm pools"

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self.known = set()

    def answered(self, batch, records, first):
        state = self.server.state
        new = {
            each.id: each
            for each in records
            if isinstance(each, Node) and each.id not in self.known
        }
        self.known.update(new)
        pool = self.server.config.settings.labels.get("small")
        is_filling = any(each.label == "small" and each.lease is None for each in new.values())
        if first or not (is_filling and pool and pool.auto_ready):
            return
        serving = [each for each in state.providers.values() if each.is_open]
        count = sum(len(each.spares["small"]) for each in serving)
        most = max(pool.auto_ready.max, *(each.min_ready for each in pool.schedule.periods))
        if count > most:
            self.fail(f"the pool is filled to {count}, and may have {most}")
