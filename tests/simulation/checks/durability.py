"""Promise 2: nothing acknowledged is lost, whenever the process dies."""

import json

from nodeyard.model import codec
from nodeyard.model.records import Lease
from tests.simulation.checks.base import Check
from tests.simulation.flood import NOISY


class Durability(Check):
    name = "promise 2"
    rolled_back = ("facts", "keys")

    def __init__(self, server, witness):
        super().__init__(server, witness)
        self.facts = {}
        """By the store's key: what a client was told, and a test of the record or of None."""
        self.keys = {}
        """The lease that each idempotency key has brought."""
        self._unchecked = set()

    def committed(self, changes):
        self._unchecked.update(self.facts.keys() & changes.keys())

    def began(self):
        read_back = {codec.key_of(record): record for record in self._records()}
        for key in self.facts:
            record = read_back.get(key)
            self._verify(key, record and codec.encode(record), "after a start")

    def answered(self, batch, records, first):
        for lease in records:
            if isinstance(lease, Lease):
                self._see(lease)
        if self._unchecked:
            self._verify_in_store()

    def ordering(self, what, *about):
        """Once an order is on its way, what it would overwrite is no longer certain."""
        if key := _key_for(what, *about):
            self.facts.pop(key, None)
        elif what == "reload":
            self.facts.pop("clusters/ci", None)
            for name in self.server.world.names:
                self.facts.pop(f"providers/{name}", None)
            for key in [key for key in self.facts if key.startswith("hosts/")]:
                del self.facts[key]

    def ordered(self, what, *about):
        key, configured = _key_for(what, *about), self.server.config.providers
        match what, *about:
            case "pause", name if name in configured:
                self._expect(key, "it is paused", lambda got: got and "paused" in got)
            case "resume", name if name in configured:
                self._expect(key, "it is resumed", lambda got: got and "paused" not in got)
            case "disable", _, _ if "east" in configured:
                self._expect(key, "it is disabled", lambda got: got)
            case ("enable", _) | ("delete-stack", _):
                self._expect(key, "it is gone", lambda got: got is None)
            case "apply", _, members:
                self._expect(
                    key, f"it has {members}", lambda got: got and got["members"] == members
                )
            case "scale", size if not self.server.world.has("autoscale"):
                self._expect(key, f"its size is {size}", lambda got: got and got["size"] == size)
            case "add-version", number:
                told = f"it has had a version {number}"
                self._expect(
                    "images/ubuntu", told, lambda got: got and got["last_number"] >= number
                )
            case "withdraw", _:
                self._expect(key, "it is withdrawn", lambda got: not got or got["withdrawn"])
            case "release", lease if self.witness.stored("leases", lease).get("closed_at") is None:
                self.fail(f"the release of {lease} was acknowledged, and is not in the store")
        self._verify_in_store()

    def stepped(self):
        """Clients can read any record, so none may be ahead of the store."""
        items = self.server.store.items
        for record in self._records(open_only=True):
            key = codec.key_of(record)
            shown = codec.encode(record)
            if key in items and shown != items[key] and json.loads(shown) != self._stored(key):
                self.fail(f"clients see {shown}, and the store has {self._stored(key)}")

    def _stored(self, key):
        return self.witness.stored(*key.split("/", 1))

    def _records(self, open_only=False):
        state = self.server.state
        yield from (each for each in state.leases.values() if not (open_only and each.closed_at))
        for records in (state.nodes, state.images, state.versions, state.uploads, state.jobs.open):
            yield from records.values()
        for kept in (state.providers, state.stacks, state.clusters):
            yield from (each.record for each in kept.values())
        for cluster in state.clusters.values():
            yield from (worker.record for worker in cluster.workers.values())
        for provider in state.providers.values():
            yield from provider.hosts.records.values()

    def _see(self, lease):
        if lease.key and self.keys.setdefault(lease.key, lease.id) != lease.id:
            self.fail(f"the key {lease.key} has brought {self.keys[lease.key]} and {lease.id}")
        key, state, closed = f"leases/{lease.id}", lease.state.value, lease.closed_at is not None
        told = f"it is {state}{', and closed' * closed}"
        if self.facts.get(key, ("",))[0] == told:
            return
        if lease.tenant == NOISY:  # a flood pushes out its own leases, once they have ended
            self.facts.pop(key, None)
        elif closed:
            self._expect(
                key, told, lambda got: got and got["state"] == state and "closed_at" in got
            )
        elif state == "pending":
            self._expect(key, told, lambda got: got)
        else:
            self._expect(key, told, lambda got: got and got["state"] != "pending")
        for node in self.server.state.nodes_of(lease) if state == "active" else ():
            self._expect(f"nodes/{node.id}", f"{lease.id} has it", self._is_had_by(lease.id))

    def _is_had_by(self, lease):
        def test(got):
            if got and got["state"] != "deleting":
                return got["state"] in ("in-use", "held") and got.get("lease") == lease
            return (self.witness.stored("leases", lease) or {}).get("state") != "active"

        return test

    def _expect(self, key, told, test):
        self.facts[key] = (told, test)
        self._unchecked.add(key)

    def _verify_in_store(self):
        unchecked, self._unchecked = self._unchecked, set()
        for key in sorted(unchecked & self.facts.keys()):
            self._verify(key, self.server.store.items.get(key), "in the store")

    def _verify(self, key, text, where):
        told, test = self.facts[key]
        if not test(json.loads(text) if text else None):
            self.fail(f"of {key} a client was told that {told}; {where} it is {text}")


def _key_for(what, *about):
    match what:
        case "pause" | "resume":
            return f"providers/{about[0]}"
        case "disable" | "enable":
            return f"hosts/east/{about[0]}"
        case "apply" | "delete-stack":
            return f"stacks/{about[0]}"
        case "scale":
            return "clusters/ci"
        case "withdraw":
            return f"versions/ubuntu:{about[0]}"
    return None
