"""The fake cloud, telling the checks what is really done to it."""

from nodeyard.sdk import Owner
from nodeyard_fake import FakeCloud


def node_of(thing):
    """Return the node that a thing's tags name."""
    owner = Owner.of(thing.tags)
    return owner and owner.node


class WatchedCloud(FakeCloud):
    def __init__(self, name, options, server):
        super().__init__(options, seed=options.seed, clock=server.clock)
        self.name, self._server = name, server

    def find(self, thing_id):
        return self._storage.get(thing_id)

    def plant(self, kind, tags=None, **fields):
        thing = super().plant(kind, tags, **fields)
        if kind == "host" and thing.parent:
            self._server.log(f"cloud {self.name}: {thing.parent} joins as {thing.id}, {thing.name}")
        elif self._server.performing:
            self._server.log(f"cloud {self.name}: makes {thing.id} for {node_of(thing)}")
            self._server.tell("created", self, thing)
        return thing

    def create(self, kind, name, tags, *more, **terms):
        if kind == "server":
            self._server.tell("launching", self, Owner.of(tags))
        return super().create(kind, name, tags, *more, **terms)

    def delete(self, kind, thing_id):
        if thing := self.find(thing_id):
            self._server.log(
                f"cloud {self.name}: is asked to delete {thing_id} of {node_of(thing)}"
            )
            self._server.tell("deleting", self, thing)
        super().delete(kind, thing_id)

    def list(self, kind, tags=None):
        found = super().list(kind, tags)
        if self.behaviour.faults.partial_listing and not tags:
            there = [each for each in self.things(kind) if each.listed_at <= self.now()]
            for thing in there[len(found) :]:
                self._server.log(f"cloud {self.name}: leaves {thing.id} out of a listing")
                self._server.tell("omitted", self, thing)
        return found

    def _play_script(self, name, *, after):
        # Most calls are listings, and a crash tells more around the others.
        reads = name.startswith(("list", "limits"))
        self._server.perhaps_crash("after" if after else "before", name, 0.05 if reads else 1)
        super()._play_script(name, after=after)
