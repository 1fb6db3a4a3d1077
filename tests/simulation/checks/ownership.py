"""Promise 5: nothing is touched that is not provably ours, or on one sighting."""

from collections import Counter

from nodeyard.engine.state.calls import Launch, Remove
from nodeyard.model.records import Lease
from tests.simulation.checks.base import Check
from tests.simulation.cloud import node_of

_UNUSUAL_LEAKS = 10


class Ownership(Check):
    name = "promise 5"
    rolled_back = ("sightings", "known_strays", "suspended", "active")

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self.sightings = Counter()
        """By id that has no record."""
        self.known_strays = set()
        self.suspended = set()
        """The providers that have shown a new stray, and that nobody has resumed."""
        self.active = {}
        """The nodes of each active lease."""
        self.floods = {}
        """By provider, leaks that came all at once and in an unusual number."""
        self.purged, self.our_servers = set(), set()
        self._strays = {}

    def began(self):
        self._strays.clear()

    def ordering(self, what, *about):
        if what == "resume":
            self.suspended.discard(about[0])
            self.floods.pop(about[0], None)
            self.known_strays |= self.sightings.keys() - self.witness.issued
        elif what == "purge":
            self.purged.update(about[0])

    def listed(self, call, seen):
        witness, name = self.witness, call.provider
        loose = {node for node in seen.ours if not witness.has_record(node)}
        fresh = {node for node in loose if node in witness.retired and not self.sightings[node]}
        renamed = (each for each in seen.others if each.installation == self.server.installation)
        self.sightings.update(loose | {each.node for each in renamed})
        if strays := loose - witness.issued - self.known_strays:
            self._strays[name] = strays
        flood = self.floods.pop(name, fresh) & loose
        if len(flood) > max(_UNUSUAL_LEAKS, len(self.server.state.nodes)):
            self.floods[name] = flood

    def answered(self, batch, records, first):
        self.suspended.update(name for name, new in self._strays.items() if new - self.known_strays)
        self._strays.clear()
        for lease in records:
            if not isinstance(lease, Lease):
                continue
            if lease.state == "active":
                self.active[lease.id] = {node.id for node in self.server.state.nodes_of(lease)}
            elif nodes := self.active.pop(lease.id, None):
                may_be_lost = nodes & (self.witness.doubted | self.witness.doomed)
                if lease.state == "failed" and not may_be_lost:
                    self.fail(f"lease {lease.id} failed without two sightings: {lease.reason}")

    def started(self, call):
        if not isinstance(call, Launch | Remove) or (node := call.owner.node) in self.purged:
            return
        if call.provider in self.suspended:
            self.fail(f"{call.provider} has a stray, and yet there is a call for {node}")
        if node in self.witness.retired and self.sightings[node] < 2:
            self.fail(f"{node} is swept after {self.sightings[node]} sightings")
        if node in self.floods.get(call.provider, ()):
            self.fail(f"{node} is swept as one of {len(self.floods[call.provider])} leaks at once")

    def created(self, cloud, thing):
        self.our_servers.add((cloud.name, thing.id))

    def deleting(self, cloud, thing):
        if thing.kind == "host":
            if (cloud.name, thing.parent) not in self.our_servers:
                self.fail(f"{thing.id} is taken out of the cluster, and is no worker of ours")
            return
        owner = thing.tags.get("nodeyard-upload") or node_of(thing)
        if not self.witness.is_ours(cloud, thing):
            self.fail(f"{thing.id} is deleted, and has the tags {thing.tags}")
        if owner not in self.witness.issued and owner not in self.purged:
            self.fail(f"{thing.id} is deleted, and this store never issued {owner}")
