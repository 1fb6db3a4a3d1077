"""Promise 4: nothing leaks. That nothing is left in the end is for `settling` to see."""

import math

from nodeyard.engine.state.calls import Launch, Prepare, SendImage
from nodeyard.sdk import Refusal
from tests.simulation.checks.base import Check
from tests.simulation.cloud import node_of


class Leaks(Check):
    name = "promise 4"
    rolled_back = ("counted",)

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self.counted = {}
        """By node that may have an instance: from when listings would show it, and the misses."""
        self.launched = set()
        self.forgotten = set()
        self.unrecorded = set()
        """The nodes whose launch a restored store has forgotten, until a listing shows it."""

    def ordering(self, what, *about):
        if what == "forget":
            self.forgotten.add(about[0])

    def restored(self, memo):
        super().restored(memo)
        self.died()
        self.unrecorded = self.witness.launched.keys() - self.counted.keys()

    def died(self):
        for node in self.counted:
            self._ended(node)

    def started(self, call):
        if isinstance(call, SendImage) and not self.witness.stored("uploads", call.upload):
            self.fail(f"{call.upload} is sent before it is stored")
        if isinstance(call, Prepare | Launch):
            node, needed = call.owner.node, "sent" if isinstance(call, Launch) else "preparing"
            if (self.witness.stored("nodes", node) or {}).get("progress") != needed:
                self.fail(f"a call for {node} starts before the store has it as {needed}")
        if isinstance(call, Launch):
            self.counted[node] = (math.inf, 0)
            if node in self.unrecorded and not self._is_listed(call.provider, node):
                self.launched.discard(node)

    def launching(self, cloud, owner):
        if owner.node in self.launched:
            self.fail(f"{owner.node} is launched a second time")
        self.launched.add(owner.node)

    def created(self, cloud, thing):
        call = self.server.performing
        if isinstance(call, SendImage):
            named, wanted = thing.tags.get("nodeyard-upload"), call.upload
        else:
            named, wanted = (
                node_of(thing),
                call.group.id if thing.kind == "group" else call.owner.node,
            )
        if named != wanted or not self.witness.is_ours(cloud, thing):
            self.fail(f"{thing.id} is made for {wanted} with the tags {thing.tags}")

    def heard(self, call, result):
        if isinstance(call, Launch) and (node := call.owner.node) in self.counted:
            self._ended(node)
            if isinstance(result, Refusal):
                del self.counted[node]

    def listed(self, call, seen):
        for node, (visible_after, misses) in self.counted.items():
            if self.witness.launched[node] != call.provider:
                continue
            if self._is_listed(call.provider, node):
                self.counted[node] = (min(visible_after, self.server.now), 0)
            elif call.started > visible_after:
                self.counted[node] = (visible_after, misses + 1)

    def committed(self, changes):
        for key, text in changes.items():
            if text is None and (node := key.removeprefix("nodes/")) in self.counted:
                _, misses = self.counted.pop(node)
                if misses < 2 and node not in self.forgotten:
                    self.fail(f"{node} is no longer counted after {misses} listings missed it")

    def _is_listed(self, provider, node):
        remains = self.witness.listings[provider].ours.get(node)
        if not (remains and remains.instances):
            return False
        # A restored store can have a record again of a node whose tags a leak carries.
        own = node in self.witness.obscured and (self.witness.stored("nodes", node) or {})
        return not own or own.get("instance_id") in (None, *(each.id for each in remains.instances))

    def _ended(self, node):
        visible_after, misses = self.counted[node]
        lag = self.server.clouds[self.witness.launched[node]].behaviour.listing_lag
        self.counted[node] = (min(visible_after, self.server.now + lag), misses)
