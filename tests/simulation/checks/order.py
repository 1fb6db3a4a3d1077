"""Promise 6: by priority, and in a tenant by arrival. No lease is starved or held up."""

from collections import Counter

from nodeyard.model.ids import serial_of
from nodeyard.model.records import Lease, Node
from tests.simulation.checks.base import Check
from tests.simulation.world import QUEUE_TIMEOUT


class Order(Check):
    name = "promise 6"

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self.pending = {}
        self.given = {}
        """The lease that each node was last seen with."""
        self.waiting = []
        """The leases that had no node at all after the last batch."""
        self.troubled = set()
        self.protected = set()
        """The leases that have been protected from fair share, which also puts them first."""

    def began(self):
        self.pending, self.waiting = {}, []

    def ordered(self, what, *about):
        if what == "impossible-lease":
            self.fail(f"lease {about[0].id} was accepted, and no provider could ever serve it")

    def answered(self, batch, records, first):
        state, fresh, new = self.server.state, [], []
        for record in records:
            if isinstance(record, Node):
                if record.lease and self.given.get(record.id) != record.lease:
                    fresh.append(record)
                self.given[record.id] = record.lease
            elif isinstance(record, Lease) and record.state == "pending":
                new += [record] * (record.id not in self.pending)
                self.pending[record.id] = record
            elif isinstance(record, Lease):
                self.pending.pop(record.id, None)
        before = [*self.waiting, *new]
        self.seen = [*before, *self.pending.values()]
        self.waiting = [each for each in self.pending.values() if not state.nodes_of(each)]
        self.protected.update(key for key, each in state.queue.waiters.items() if each.is_protected)
        if not self.waiting:
            return
        troubled_before, self.troubled = self.troubled, self._troubles()
        had_none = {lease.id for lease in before}
        for lease in self.waiting:
            if lease.lasting or lease.failures or first:
                continue
            if records or batch.listed:
                self.check_waiting(lease)
            for node in fresh if lease.id in had_none else ():
                if node.state != "deleting":
                    self.check_overtaking(lease, node, fresh, troubled_before | self.troubled)

    def check_overtaking(self, lease, node, fresh, troubled):
        other = self.server.state.leases[node.lease]
        if not self._may_go_before(other, lease, fresh):
            self._keeps_its_place(lease, other, fresh)
            self._is_not_starved(lease, node, fresh, troubled)

    def _may_go_before(self, other, lease, fresh=()):
        if _rank(other) < _rank(lease) or other.request.priority != lease.request.priority:
            return _rank(other) < _rank(lease)
        if other.tenant != lease.tenant:
            return True
        has_some = any(each not in fresh for each in self.server.state.nodes_of(other))
        is_contested = any(each.tenant != lease.tenant for each in self.seen)
        return is_contested and (other.site or has_some or other.id in self.protected)

    def _keeps_its_place(self, lease, other, fresh):
        whole = sum(each.lease == other.id for each in fresh) == sum(other.request.nodes.values())
        if wish(other) == wish(lease) and whole and not (other.lasting or other.failures):
            self.fail(f"{other.id} is served before {lease.id}, which is ahead and wants the same")

    def _is_not_starved(self, lease, node, fresh, troubled):
        """A lease that is short of something, and would fit if holders left, loses none of it."""
        name, request = node.provider, lease.request
        if not request.same_provider or request.host or not (need := self._need(name, lease)):
            return
        if self._has_hosts(name) or any((name, label) in troubled for label in request.nodes):
            return
        if _lacks(need, self._room(name, self._is_not_coming_back)):
            return

        def stays(each):
            in_use = each.lease or each.state == "held" or each.is_tied_to_lease
            return in_use and each.state != "deleting" and each not in fresh

        for other in self.witness.quotas:
            there = self._need(other, lease)
            if there and not _lacks(there, self._room(other, stays)):
                return  # it has room there, or will shortly
        for scope, resource in _lacks(need, self._room(name, stays)):
            if scope in (None, node.label):
                self.fail(f"{node.lease} takes {resource} on {name} that {lease.id} waits for")

    def check_waiting(self, lease):
        """A lease does not wait while there is room for it and for all who are ahead."""
        state = self.server.state
        if state.starting or any(each.awaited for each in state.providers.values()):
            return
        for name, provider in state.providers.items():
            if not provider.is_open or provider.quota_wanted_after is not None:
                continue
            if lease.request.host or self._has_hosts(name) or not (need := self._need(name, lease)):
                continue
            if any(
                (name, label) in self.troubled or provider.block_reason(label)
                for label in lease.request.nodes
            ):
                continue
            room = self._room(name, lambda each: True)
            for other in self.pending.values():
                if _lacks(need, room):  # the need only grows
                    break
                is_ahead = other is not lease and self._may_go_before(other, lease)
                if is_ahead and self._is_worth_waiting(name, other):
                    ahead = self._need(name, other, in_part=True)
                    need.update({key: ahead[key] for key in need})
            if not _lacks(need, room):
                self.fail(f"{lease.id} waits, and {name} has room for it and for all ahead of it")

    def _is_worth_waiting(self, name, lease):
        if not lease.request.same_provider or self.server.state.nodes_of(lease):
            return True
        return not _lacks(self._need(name, lease), self._room(name, self._is_not_coming_back))

    def _is_not_coming_back(self, node):
        lease, hold = self.server.state.open_lease(node), node.hold
        is_passing = lease and (lease.checks or lease.runner_pool)
        is_kept = lease and (lease.unconfirmed or (lease.lasting and not is_passing))
        is_held = hold and (hold.unconfirmed or hold.duration > QUEUE_TIMEOUT)
        return node.state != "deleting" and (is_kept or is_held)

    def _troubles(self):
        """Return where a lease keeps no turn, by what the provider's status says."""
        state = self.server.state
        return {
            (name, label)
            for name, provider in state.providers.items()
            for label in provider.policy.labels
            if provider.keeps_failing(label)
            or provider.lacks_image(label)
            or not provider.quota_known
            or provider.quota_wanted_after is not None
            or any(provider.ledger.leaked.values())
            or any(state.statuses[node].stuck for node in provider.changing)
        }

    def _has_hosts(self, name):
        return name == "east" and self.server.world.has("inventory")

    def _need(self, name, lease, in_part=False):
        config, need = self.server.coordinator.config.providers.get(name), Counter()
        for label, count in lease.request.nodes.items():
            options = config and name in self.witness.quotas and config.labels.get(label)
            # A lease for a label with variants is judged only by the most that it can keep back.
            if options and (in_part or not options.variants):
                cores = max(each.cores for each in options.variants.values() or [options])
                need.update(_charges(label, count, count * cores))
            elif not in_part:
                return Counter()
        return need

    def _room(self, name, counts):
        config, quota = self.server.coordinator.config.providers[name], self.witness.quotas[name]
        room = {(None, resource): most for resource, most in config.settings.limits.items()}
        for resource, most in quota.limits.items():
            left = most - quota.foreign.get(resource, 0)
            room[None, resource] = min(room.get((None, resource), left), left)
        for label, limits in config.label_limits.items():
            room |= {(label, resource): most for resource, most in limits.items()}
        for node in filter(counts, self.server.state.providers[name].nodes.values()):
            for key, amount in _charges(node.label, 1, node.cost["cores"]).items():
                if key in room:
                    room[key] -= amount
        return room


def _charges(label, instances, cores):
    return {(None, "instances"): instances, (None, "cores"): cores, (label, "instances"): instances}


def _lacks(need, room):
    return [key for key, amount in need.items() if key in room and amount > room[key]]


def _rank(lease):
    return lease.request.priority, serial_of(lease.id)


def wish(lease):
    return lease.request.nodes, lease.request.same_provider, lease.request.host
