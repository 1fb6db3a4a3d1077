"""Promise 11: a tenant takes neither the turn nor the history of another, and is bounded."""

import json

from tests.simulation.checks.base import Check
from tests.simulation.checks.order import Order, wish
from tests.simulation.flood import ENDED_LEASES, NOISY, QUIET


class FairTurns(Order):
    """A tenant that has nothing goes before one that has nodes, if both want the same."""

    name = "promise 11"

    def began(self):
        super().began()
        self.contested_since = self.server.now

    def answered(self, batch, records, first):
        # A node can count against its tenant, and be given up later in the same batch.
        leaving = (event for event in batch.events if event.kind in ("lease.expired", "node.spare"))
        self.just_left = {event.tenant for event in leaving}
        # A lease can give up a node and take it again in one batch.
        self.just_freed = {event.node for event in batch.events if event.kind == "node.spare"}
        super().answered(batch, records, first)
        if len(self.server.state.queue.tenants) < 2:
            self.contested_since = self.server.now

    def check_waiting(self, lease):
        pass

    def check_overtaking(self, lease, node, fresh, troubled):
        state, other = self.server.state, self.server.state.leases[node.lease]
        is_alike = wish(other) == wish(lease) and other.request.priority == lease.request.priority
        if not is_alike or other.lasting or other.failures or other.id in self.protected:
            return
        if other.restricted != lease.restricted and state.admin_only_providers():
            return
        live = [each for each in state.nodes.values() if each.state != "deleting"]
        if lease.tenant in self.just_left or any(each.tenant == lease.tenant for each in live):
            return
        kept = (each for each in live if each not in fresh and each.id not in self.just_freed)
        had = sum(each.tenant == other.tenant for each in kept)
        limits = [each.policy.limits.get("instances") for each in state.providers.values()]
        # Past use can count for at most this fraction of the capacity.
        past = 2 * (self.server.now - self.contested_since) / 3600
        if all(limits) and had / sum(limits) > past:
            self.fail(f"{other.id} goes before {lease.id}, whose tenant has 0 nodes and not {had}")


class Bounds(Check):
    name = "promise 11"

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self.quiet = set()
        """The keys of the quiet tenant's events and leases, which are too few for any bound."""

    def restored(self, memo):
        self.quiet &= self.server.store.items.keys()

    def committed(self, changes):
        for key, text in changes.items():
            if text is None and key in self.quiet:
                self.fail(f"{key} of the quiet tenant is dropped")
            if text and key.startswith(("events/", "leases/")) and QUIET in text:
                self.quiet |= {key} if json.loads(text).get("tenant") == QUIET else set()

    def stepped(self):
        state = self.server.state
        own = [each for each in state.leases.values() if each.tenant == NOISY]
        ended = sum(each.closed_at is not None and each.id not in state.members for each in own)
        if ended > 2 * ENDED_LEASES:
            self.fail(f"the server keeps {ended} ended leases of one tenant")
