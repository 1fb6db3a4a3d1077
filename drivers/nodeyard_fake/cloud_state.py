"""The fake cloud's true state, which tests and the passing of time change."""

import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from nodeyard.sdk import Amounts, Clock, NotFound, add
from nodeyard_fake.options import Behaviour, FakeHost
from nodeyard_fake.server_log import ServerLog
from nodeyard_fake.storage import GROUP, NOTICE, OUTAGE, SERVER, Storage, Thing


class Scene:
    """The part of `FakeCloud` outside its API. These methods are not logged and inject no fault."""

    def __init__(self, behaviour: Behaviour, clock: Clock, directory: Path | None) -> None:
        self.behaviour = behaviour
        self.directory = directory
        self.kinds_created: set[str] = set()
        self._clock = clock
        self._epoch = clock.time() - clock.monotonic()
        self._lock = threading.RLock()
        self._storage = Storage(directory)
        self._log = ServerLog(directory)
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
        """Create an object regardless of the quota, such as another user's server."""
        with self._lock:
            self._serial += 1
            # A cloud in a directory outlives this counter, and its ids must never be reused.
            unique = uuid.uuid4().hex[:12] if self.directory else self._serial
            thing = Thing(id=f"{kind}-{unique}", kind=kind, tags=dict(tags or {}), **fields)
            self._storage.put(thing)
            return replace(thing)

    def change(self, thing_id: str, **fields: Any) -> None:
        """Set fields of an object, such as its `fault`."""
        with self._lock:
            self._storage.put(replace(self._find(thing_id), **fields))

    def kill_host(self, name: str) -> None:
        """Make a host unreachable. Its servers cannot be used or deleted until `revive_host`."""
        with self._lock:
            if name not in self.behaviour.hosts and not self.directory:
                raise NotFound(f"there is no host {name}")
            for server in self.things(SERVER):
                if server.moving_to and name in (server.host, server.moving_to):
                    self.change(server.id, move_fails=True)
            self._storage.put(Thing(id=_outage(name), kind=OUTAGE, name=name))

    def revive_host(self, name: str) -> None:
        with self._lock:
            self._storage.sync()
            if outage := self._storage.get(_outage(name)):
                self._storage.remove(outage)

    def is_dead(self, host: str | None) -> bool:
        return host is not None and self._storage.get(_outage(host)) is not None

    def vanish(self, thing_id: str) -> None:
        """Remove an object without an API call, as if someone else had deleted it."""
        with self._lock:
            self._remove(self._find(thing_id))

    def reclaim(self, server_id: str, after: float = 0, reason: str = "capacity is needed") -> None:
        """Give notice, and take the server back after this many seconds."""
        with self._lock:
            self._storage.sync()
            key, due = f"{NOTICE}-{self._find(server_id).id}", self.now() + after
            self._storage.put(Thing(id=key, kind=NOTICE, name=reason, parent=server_id, due_at=due))

    def notices(self) -> Sequence[Thing]:
        """Return the notices. To withdraw one, pass its id to `vanish`."""
        return self.things(NOTICE) if NOTICE in self._storage.kinds else []

    def things(self, kind: str | None = None) -> Sequence[Thing]:
        """Return the objects that really exist, including those that listings do not show yet."""
        with self._lock:
            self._storage.sync()
            if GROUP in self._storage.kinds:
                self.kinds_created.add(GROUP)
            self._changing.update(
                {t.id: None for t in self._storage if t.gone_at is not None or t.moving_to}
            )
            self._advance()
            if kind is None:
                return [thing for thing in self._storage if thing.kind not in (OUTAGE, NOTICE)]
            return [thing for thing in self._storage if thing.kind == kind]

    def used(self) -> Amounts:
        """Return what counts against the quota."""
        with self._lock:
            self._advance()
            return add(self._storage.used, self.behaviour.foreign)

    def server_hours(self) -> float:
        """Return how long all launched servers have existed so far, as a bill would."""
        with self._lock:
            running = {
                each.id: self.now() - each.created_at
                for each in self.things(SERVER)
                if each.created_at
            }
            return sum((self._log.read() | running).values()) / 3600

    def _remove(self, thing: Thing, at: float | None = None) -> None:
        if thing.kind == SERVER and thing.created_at:
            self._log.add(thing.id, thing.created_at, at or self.now())
        self._storage.remove(thing)

    def _find(self, thing_id: str) -> Thing:
        if thing := self._storage.get(thing_id):
            return thing
        raise NotFound(f"there is no {thing_id}")

    def _advance(self) -> None:
        if NOTICE in self._storage.kinds:
            for notice in [each for each in self._storage if each.due_at is not None]:
                server = self._storage.get(notice.parent or "")
                if server and (notice.due_at or 0) <= self.now():
                    self._remove(server, notice.due_at)
        for thing_id in [*self._changing]:
            thing = self._storage.get(thing_id)
            if thing is None or (thing.gone_at is None and not thing.moving_to):
                del self._changing[thing_id]
            elif thing.gone_at is not None:
                if thing.gone_at <= self.now() and not self.is_dead(thing.host):
                    self._remove(thing, thing.gone_at)
            elif (thing.moved_at or 0) <= self.now():
                self._end_move(thing)

    def _end_move(self, server: Thing) -> None:
        if not server.move_fails:
            host = self.behaviour.hosts.get(server.moving_to or "", FakeHost())
            zone = host.zone or server.zone
            server = replace(
                server, host=server.moving_to, allocation=server.next_allocation, zone=zone
            )
        self._storage.put(
            replace(server, moving_to=None, moved_at=None, next_allocation={}, move_fails=False)
        )


def _outage(host: str) -> str:
    # An outage is stored as an object, so that every process sharing the directory sees it.
    return f"{OUTAGE}-{quote(host, safe='')}"
