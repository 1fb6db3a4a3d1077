"""Promise 1: a node serves one holder, once, and goes only on release, expiry or a word."""

import math

from nodeyard.model.records import Lease, Node
from tests.simulation.checks.base import Check
from tests.simulation.cloud import node_of
from tests.simulation.world import DEAD_AFTER

_MOST_GRACE, _START_SECONDS = 300, 10


class Holders(Check):
    name = "promise 1"
    rolled_back = ("holders", "paid_until", "held_until", "deleted")

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self.holders = {}
        """The lease that each node was handed to."""
        self.paid_until = {}
        """By lease that has been active and has not ended, the earliest that it may expire."""
        self.held_until = {}
        self.deleted = set()
        self.may_be_replaced = set()
        """The hosts that an operator has had evacuated at the cost of their disks."""
        self.exposed = {}
        """The holders that a restored store has forgotten, by the nodes that it calls unused."""
        self.restore_shows = self.stray_listed = False
        self.began_at = 0
        self._open_before = set()

    def began(self):
        self.began_at, self.stray_listed = self.server.now, False
        if self.witness.clock_jumped:  # a start has only the wall clock to go by
            self.held_until.clear()
        for lease_id, until in self.paid_until.items():
            lease = self.server.state.leases.get(lease_id)
            if lease and lease.closed_at is None and not lease.lasting:
                least = self.server.now + min(lease.ttl, _MOST_GRACE)
                self.paid_until[lease_id] = (
                    least if self.witness.clock_jumped else max(until, least)
                )

    def restored(self, memo):
        before = self.holders | self.exposed
        super().restored(memo)
        self.restore_shows = False
        self.exposed = {
            node: lease
            for node, lease in before.items()
            if (record := self.witness.stored("nodes", node))
            and record["state"] in ("launching", "ready")
            and record["progress"] in ("sent", "created")
            and lease in self._open_before
        }

    def died(self):
        self._open_before = {*self.paid_until, *self.exposed.values()}

    def listed(self, call, seen):
        # A store that had seen strays before its backup learns nothing from them now.
        record = self.witness.stored("providers", call.provider) or {}
        known = self.witness.issued.union(record.get("known_strays", ()))
        self.stray_listed |= "suspended" not in record and not seen.ours.keys() <= known

    def ordering(self, what, *about):
        if what == "hold":
            node, seconds = about
            self.held_until[node] = min(self.held_until.get(node, 0), self.server.now + seconds)
            self.exposed.pop(node, None)
        elif what == "disable" and about[1]:
            self.may_be_replaced.add(about[0])
        elif what == "resume":  # the operator has checked who uses what
            self.exposed.clear()

    def ordered(self, what, *about):
        if what == "hold":
            self.held_until[about[0]] = self.server.now + about[1]
        elif what == "renew" and about[0].id in self.paid_until:
            self.paid_until[about[0].id] = self.server.now + about[0].ttl

    def answered(self, batch, records, first):
        for record in records:
            if isinstance(record, Lease):
                self._see_lease(record, first)
            elif isinstance(record, Node):
                self._see_node(record, first)
        self.restore_shows |= self.stray_listed

    def deleting(self, cloud, thing):
        node, now = node_of(thing), self.server.now
        if node in self.witness.doomed:
            return
        if now < self.held_until.get(node, 0) - 1e-3:
            self.fail(f"{thing.id} is deleted while an operator holds {node}")
        lease = self.holders.get(node)
        if lease in self.paid_until and not self._may_end(lease):
            self.fail(f"{thing.id} is deleted while lease {lease} has {node}")
        record = self.witness.stored("nodes", node)
        if record and record["state"] != "deleting":
            self.fail(f"{thing.id} is deleted while {node} is {record['state']}")

    def _may_end(self, lease):
        return lease in self.witness.released or self.server.now >= self.paid_until[lease] - 1e-3

    def _see_node(self, node, first):
        if node.state == "deleting":
            self.deleted.add(node.id)
        elif node.id in self.deleted:
            self.fail(f"{node.id} was deleting, and is now {node.state}")
        if node.state in ("in-use", "deleting") and (lease := self.exposed.pop(node.id, None)):
            state = self.server.state
            waited = self.server.now >= self.began_at + _START_SECONDS
            all_heard = self.witness.listings.keys() >= state.policy.providers.keys()
            unknowable = not self.restore_shows and (waited or all_heard or first)
            same = node.state == "in-use" and node.lease == lease
            if not (unknowable or same or node.id in self.witness.doomed):
                self.fail(f"{node.id} is {node.state}, though {lease} got it after the backup")

    def _see_lease(self, lease, first):
        if lease.closed_at is not None:
            if lease.id in self.paid_until:
                self._see_end(lease)
                del self.paid_until[lease.id]
        elif lease.state != "pending" and lease.id not in self.paid_until:
            ttl = min(lease.ttl, _MOST_GRACE) if first else lease.ttl
            self.paid_until[lease.id] = math.inf if lease.lasting else self.server.now + ttl
            self._see_handover(lease)

    def _see_handover(self, lease):
        nodes = self.server.state.nodes_of(lease)
        for node in nodes:
            if self.holders.setdefault(node.id, lease.id) != lease.id:
                self.fail(f"{node.id} served {self.holders[node.id]}, and now {lease.id}")
            thing = self.server.clouds[node.provider].find(node.instance_id)
            restored = node.id in self.witness.restored_nodes
            if thing and not restored and tuple(thing.ssh_keys) != lease.request.ssh_keys:
                self.fail(f"{node.id} goes to {lease.id} with the keys {thing.ssh_keys}")
        if lease.state != "active":
            return
        if sorted(node.label for node in nodes) != sorted(
            label for label, count in lease.request.nodes.items() for _ in range(count)
        ):
            self.fail(f"lease {lease.id} is active without all of its nodes")
        places = {(node.provider, node.zone) for node in nodes}
        most = 1 if lease.request.same_provider else len({name for name, _ in places})
        if len(places) > most:
            self.fail(f"the nodes of lease {lease.id} are apart: {sorted(places)}")

    def _see_end(self, lease):
        if lease.site and not self._may_let_go(lease):
            self.fail(f"stack {lease.site.stack} let a sound member go: {lease.reason}")
        if not lease.lasting and not self._may_end(lease.id):
            early = self.paid_until[lease.id] - self.server.now
            self.fail(f"lease {lease.id} ended {early:.0f}s early: {lease.reason}")

    def _may_let_go(self, lease):
        """A stack is its members' holder, and needs a cause."""
        witness, site = self.witness, lease.site
        nodes = {node for node, holder in self.holders.items() if holder == lease.id}
        host = site.booking and site.booking.host
        with_others = self.server.world.rules[site.stack][0] == "affinity"
        return (
            lease.id in witness.released
            or not nodes
            or nodes & (witness.doomed | witness.doubted)
            or self.server.now >= witness.down_since.get(host, math.inf) + DEAD_AFTER
            or host in self.may_be_replaced
            or (with_others and self.may_be_replaced)
        )
