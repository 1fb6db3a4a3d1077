"""Promise 9: when in doubt, keep the machine. A holder who keeps renewing loses no node to us.

It goes by what holders were told, which neither a restored backup nor a copy can take back.
"""

import math

from nodeyard.model.records import Lease
from tests.simulation.checks.base import Check
from tests.simulation.cloud import node_of

_CONFIG_GRACE = 300


class KeptMachines(Check):
    name = "promise 9"

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self.holders = {}
        """By node, the lease whose renewals keep it."""
        self.leased_until, self.held_until = {}, {}
        self.forgotten_holds = set()
        """The nodes that were held, or held for longer, after a backup that has been restored."""
        self.waiting, self.waited_through = set(), {}
        self._handed_over = set()

    def answered(self, batch, records, first):
        for lease in (each for each in records if isinstance(each, Lease) and not each.lasting):
            if lease.state == "pending":
                self.waiting.add(lease.id)
                continue
            self.waiting.discard(lease.id)
            changed_at = self.waited_through.pop(lease.id, -math.inf)
            if "never be served" in lease.reason and self.server.now < changed_at + _CONFIG_GRACE:
                self.fail(f"lease {lease.id} fails on the word of a new config: {lease.reason}")
            if lease.closed_at is None and lease.id not in self._handed_over:
                self._handed_over.add(lease.id)
                self.holders |= {node.id: lease.id for node in self.server.state.nodes_of(lease)}
                if not first:  # or else a crash has kept its holder from being told
                    self._note_promise(lease)

    def cut_off(self):
        self.waited_through |= dict.fromkeys(self.waiting, self.server.now)

    def ordering(self, what, *about):
        if what == "renew":
            lease, ttl = about
            self._forget_holds_of(lease)
            ttl = ttl or (self.witness.stored("leases", lease) or {}).get("ttl", 0)
            self._cap(self._nodes_of(lease), ttl)
        elif what == "release":
            self._forget_holds_of(about[0])
            self._cap(self._nodes_of(about[0]), 0)
        elif what == "hold":  # it takes the place of what a restored store has forgotten
            if about[0] in self.forgotten_holds:
                self.held_until[about[0]] = 0
            if about[0] not in self.holders:
                self._cap([about[0]], 0)
        elif what == "confirm":  # the operator has found out who uses what
            self._cap(list(self.leased_until), about[0])
            for node in self.forgotten_holds:
                self.held_until[node] = min(self.held_until[node], self.server.now)

    def ordered(self, what, *about):
        if what == "renew":
            # The holder's own job can release the lease later in the same batch.
            if about[0].closed_at is None or about[0].id not in self.witness.released:
                self._note_promise(about[0])
        elif what == "hold":
            node, seconds = about
            self.held_until[node] = max(self.held_until.get(node, 0), self.server.now + seconds)

    def began(self):
        if self.witness.clock_jumped:  # a start has only the wall clock to go by
            self.held_until = dict.fromkeys(self.held_until, 0)
            self._cap(list(self.leased_until), 0)

    def restored(self, memo):
        witness = self.witness
        self.waited_through.clear()
        self.forgotten_holds = set(self.held_until)
        for node, lease in list(self.holders.items()):
            record = witness.stored("nodes", node) or {}
            if record.get("lease") != lease or record["state"] not in ("in-use", "held"):
                # Its renewals no longer reach it. If it has no record, it is a stray.
                del self.holders[node]
                if record.get("progress") not in ("sent", "created"):
                    self.leased_until[node] = self.held_until[node] = 0
        if not witness.restore_is_noticed:
            self.held_until = dict.fromkeys(self.held_until, 0)
            self._cap(list(self.leased_until), 0)

    def deleting(self, cloud, thing):
        node, now, witness = node_of(thing), self.server.now + 1e-3, self.witness
        if node in witness.doomed or thing.kind != "server":
            return
        lease = self.holders.get(node)
        # Listings that keep leaving a machine out tell its holder that it has gone.
        is_hidden = node in witness.obscured
        if lease in witness.renewing and not is_hidden:
            self.fail(f"{thing.id} of {node} is deleted while lease {lease} is being renewed")
        if now < self.leased_until.get(node, 0) and not is_hidden:
            self.fail(f"{thing.id} of {node} is deleted before the end that its holder was told")
        if now < self.held_until.get(node, 0):
            self.fail(f"{thing.id} of {node} is deleted before the end of its hold")

    def _nodes_of(self, lease):
        return [node for node, holder in self.holders.items() if holder == lease]

    def _note_promise(self, lease):
        self.leased_until |= dict.fromkeys(self._nodes_of(lease.id), self.server.now + lease.ttl)

    def _cap(self, nodes, seconds):
        for node in nodes:
            self.leased_until[node] = min(self.leased_until.get(node, 0), self.server.now + seconds)

    def _forget_holds_of(self, lease):
        """Once its holder has spoken, a hold that the store has forgotten keeps nothing."""
        for node in self.forgotten_holds.intersection(self._nodes_of(lease)):
            self.held_until[node] = 0
