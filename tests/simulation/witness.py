"""What the checks share: the words that were given, and what the engine has been told."""

import copy
import json
from collections import Counter

from nodeyard.engine.state.calls import Inventory, Launch, Migrate, Observation, Observe
from nodeyard.sdk import Quota, State
from tests.simulation.cloud import node_of


class Witness:
    def __init__(self, server):
        self.server = server
        self.released = set()
        """The leases whose holders have asked for their release, answered or not."""
        self.renewing = set()
        """The leases whose holders renew them in good time, and mean to go on."""
        self.kept_until = {}
        """By lease, until when a detached job has stood in for its holder."""
        self.forge = None
        """The stand-in for a forge, in a seed that has a runner pool."""
        self.processes = {}
        """By node and key, the command that a job has really started."""
        self.doomed = set()
        """The nodes that an operator has asked to have deleted, forgotten or purged."""
        self.issued = set()
        """The ids of the nodes, groups and uploads that the store has ever held."""
        self.retired = {}
        """The nodes whose records have gone, in that order."""
        self.obscured = set()
        """The nodes of which a fault has hidden the truth. README.md lists the faults."""
        self.forgotten = set()
        """The nodes of a missing provider that an operator forgot. Only listings show them now."""
        self.misplaced = set()
        """The nodes that may be on another host than the engine has asked for."""
        self.doubted = set()
        """The nodes that two listings in a row have shown to be missing or broken."""
        self.down_since = {}
        """When each host first died or fell silent."""
        self.clock_jumped = self.has_restored = self.cluster_has_left = False
        self.restore_is_noticed = False
        """Whether the last backup was put back in a way that the server can tell."""
        self.told_of = set()
        """The workers' instances that the engine has stored or deleted."""
        self.restored_nodes = set()
        """The nodes whose records have come from a backup."""
        self.listings, self.quotas, self.hosts = {}, {}, {}
        """By provider, the latest that this term has been told."""
        self.launched = {}
        """The provider of each node whose launch has been started."""
        self.in_flight = {}
        """The launches and moves that have not reached the cloud, each with its cores."""
        self._listed_at = {}
        self._omissions, self._bad_looks = Counter(), Counter()
        self._moved, self._this_term = set(), set()

    def stored(self, kind, name):
        text = self.server.store.items.get(f"{kind}/{name}")
        record = json.loads(text) if text else None
        if record and kind == "leases" and (renewal := self.stored("renewals", name)):
            record.pop("expires_at", None)
            record |= renewal
        return record

    def has_record(self, node):
        return f"nodes/{node}" in self.server.store.items

    def is_ours(self, cloud, thing):
        tags = thing.tags
        mine = (self.server.installation, cloud.name)
        return (tags.get("nodeyard-installation"), tags.get("nodeyard-provider")) == mine

    def servers(self, cloud):
        return [each for each in cloud.things("server") if self.is_ours(cloud, each)]

    def is_shown(self, provider, server):
        listing = self.listings.get(provider)
        remains = listing and listing.ours.get(node_of(server))
        return bool(remains) and any(each.id == server.id for each in remains.instances)

    # Hooks

    def began(self):
        self.server.installation = self.server.state.installation
        self.listings, self.quotas, self.hosts, self._listed_at = {}, {}, {}, {}
        self._this_term.clear()

    def died(self):
        self.in_flight.clear()

    def committed(self, changes):
        for key, text in changes.items():
            kind, _, name = key.partition("/")
            if kind in ("nodes", "uploads"):
                self.issued.add(name)
                if text and '"label":"worker"' in text:
                    self.told_of.add(json.loads(text).get("instance_id"))
                if text is None and kind == "nodes":
                    self.retired[name] = None
            elif kind == "clusters" and text is None:
                self.cluster_has_left = True
            elif kind == "stacks" and text:
                self.issued.update(each["id"] for each in json.loads(text)["groups"].values())

    def started(self, call):
        if isinstance(call, Launch | Migrate):
            node = call.owner.node
            label = self.server.coordinator.adapters[call.provider].config.labels[call.label]
            is_move = isinstance(call, Migrate)
            label = label.variants.get(call.variant, label)
            self.in_flight[call] = call.instance.cost["cores"] if is_move else label.cores
            self.launched[node] = call.provider
            self._this_term.add(call)
            if is_move:
                self._moved.add(node)

    def performed(self, call):
        self.in_flight.pop(call, None)
        if isinstance(call, Migrate) and (call.overdue or call not in self._this_term):
            self.misplaced.add(call.owner.node)

    def deleting(self, cloud, thing):
        if thing.tags.get("nodeyard-label") == "worker":
            self.told_of.add(thing.id)

    def landing_late(self, call):
        self.obscured.add(call.owner.node)

    def created(self, cloud, thing):
        booking = thing.kind == "server" and self.server.performing.booking
        if booking and booking.host != thing.host:
            self.misplaced.add(node_of(thing))

    def omitted(self, cloud, thing):
        if thing.kind == "server":
            self._omissions[thing.id] += 1
            if self._omissions[thing.id] >= 2:
                self.obscured.add(node_of(thing))

    def heard(self, call, result):
        if not (isinstance(call, Observe) and isinstance(result, Observation)):
            return
        name, provider = call.provider, self.server.state.providers.get(call.provider)
        asked_for = provider and call in provider.running[call.lane]
        if not asked_for or call.started < self._listed_at.get(name, 0):
            return  # it is an earlier term's, or a newer one has answered
        self.listings[name], self._listed_at[name] = result, call.started
        if isinstance(result.quota, Quota):
            self.quotas[name] = result.quota
        if isinstance(result.inventory, Inventory):
            self.hosts[name] = {each.host.name: each.reported for each in result.inventory.hosts}
        for node in provider.nodes:
            remains = result.ours.get(node)
            states = {each.state for each in remains.instances} if remains else set()
            if states and states <= {State.RUNNING, State.STARTING}:
                self._bad_looks[node] = 0
            elif node in self.launched:
                self._bad_looks[node] += 1
                if self._bad_looks[node] >= 2 and states not in ({State.UNKNOWN}, {State.STOPPED}):
                    self.doubted.add(node)
        self.server.tell("listed", call, result)

    def backing_up(self, memo):
        memo[self] = copy.copy(self.issued), copy.copy(self.retired)
        self._moved = {node.id for node in self.server.state.nodes.values() if node.move}

    def restored(self, memo):
        self.issued, self.retired = map(copy.copy, memo[self])
        self.has_restored = True
        self.misplaced |= self._moved
        for node in self.launched:
            record = self.stored("nodes", node)
            if node not in self.retired and (record or {}).get("progress") not in (
                "sent",
                "created",
            ):
                self.obscured.add(node)
