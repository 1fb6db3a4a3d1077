"""What really exists in the fake cloud, and how a test or the passing of time changes it."""

import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from nodeyard.sdk import Amounts, Clock, NotFound, add
from nodeyard_fake.options import Behaviour, FakeHost
from nodeyard_fake.shelf import GROUP, OUTAGE, SERVER, Shelf, Thing


class Scene:
    """The part of a `FakeCloud` that is no call: nothing here is logged, or misbehaves."""

    def __init__(self, behaviour: Behaviour, clock: Clock, directory: Path | None) -> None:
        self.behaviour = behaviour
        self.directory = directory
        self.kinds_created: set[str] = set()
        self._clock = clock
        self._epoch = clock.time() - clock.monotonic()
        self._lock = threading.RLock()
        self._shelf = Shelf(directory)
        self._serial = 0
        self._changing: dict[str, None] = {}

    def now(self) -> float:
        """Return the cloud's time, which ignores jumps of the wall clock."""
        return self._epoch + self._clock.monotonic()

    def behave(self, **changes: Any) -> None:
        """Change some fields of `behaviour`."""
        current = {name: getattr(self.behaviour, name) for name in Behaviour.model_fields}
        self.behaviour = Behaviour(**current | changes)

    def plant(self, kind: str, tags: Mapping[str, str] | None = None, **fields: Any) -> Thing:
        """Make a thing appear, whatever the quota: another tenant's server, say."""
        with self._lock:
            self._serial += 1
            # On disk the cloud outlives this object, and ids are never reused.
            unique = uuid.uuid4().hex[:12] if self.directory else self._serial
            thing = Thing(id=f"{kind}-{unique}", kind=kind, tags=dict(tags or {}), **fields)
            self._shelf.put(thing)
            return replace(thing)

    def change(self, thing_id: str, **fields: Any) -> None:
        """Set fields of a thing, such as its `fault`."""
        with self._lock:
            self._shelf.put(replace(self._find(thing_id), **fields))

    def kill_host(self, name: str) -> None:
        """Cut a host off. Its servers can be neither reached nor removed until it is revived."""
        with self._lock:
            if name not in self.behaviour.hosts and not self.directory:
                raise NotFound(f"there is no host {name}")
            for server in self.things(SERVER):
                if server.moving_to and name in (server.host, server.moving_to):
                    self.change(server.id, move_fails=True)
            self._shelf.put(Thing(id=_outage(name), kind=OUTAGE, name=name))

    def revive_host(self, name: str) -> None:
        with self._lock:
            self._shelf.sync()
            if outage := self._shelf.get(_outage(name)):
                self._shelf.remove(outage)

    def is_dead(self, host: str | None) -> bool:
        return host is not None and self._shelf.get(_outage(host)) is not None

    def vanish(self, thing_id: str) -> None:
        """Remove a thing behind its owner's back."""
        with self._lock:
            self._shelf.remove(self._find(thing_id))

    def things(self, kind: str | None = None) -> Sequence[Thing]:
        """Return what really exists."""
        with self._lock:
            self._shelf.sync()
            if GROUP in self._shelf.kinds:
                self.kinds_created.add(GROUP)
            self._changing.update(
                {t.id: None for t in self._shelf if t.gone_at is not None or t.moving_to}
            )
            self._catch_up()
            if kind is None:
                return [thing for thing in self._shelf if thing.kind != OUTAGE]
            return [thing for thing in self._shelf if thing.kind == kind]

    def used(self) -> Amounts:
        """Return what counts against the quota."""
        with self._lock:
            self._catch_up()
            return add(self._shelf.used, self.behaviour.foreign)

    def _find(self, thing_id: str) -> Thing:
        if thing := self._shelf.get(thing_id):
            return thing
        raise NotFound(f"there is no {thing_id}")

    def _catch_up(self) -> None:
        for thing_id in [*self._changing]:
            thing = self._shelf.get(thing_id)
            if thing is None or (thing.gone_at is None and not thing.moving_to):
                del self._changing[thing_id]
            elif thing.gone_at is not None:
                if thing.gone_at <= self.now() and not self.is_dead(thing.host):
                    self._shelf.remove(thing)
            elif (thing.moved_at or 0) <= self.now():
                self._end_move(thing)

    def _end_move(self, server: Thing) -> None:
        if not server.move_fails:
            host = self.behaviour.hosts.get(server.moving_to or "", FakeHost())
            zone = host.zone or server.zone
            server = replace(
                server, host=server.moving_to, allocation=server.next_allocation, zone=zone
            )
        self._shelf.put(
            replace(server, moving_to=None, moved_at=None, next_allocation={}, move_fails=False)
        )


def _outage(host: str) -> str:
    # A thing, so that every process that has the directory open knows of it.
    return f"{OUTAGE}-{quote(host, safe='')}"
