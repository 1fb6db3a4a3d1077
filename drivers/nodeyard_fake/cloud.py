"""The fake cloud. It knows nothing of Nodeyard: its things have tags, and that is all."""

import math
import random
import threading
import uuid
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nodeyard.sdk import (
    Amounts,
    Clock,
    DriverError,
    NoCapacity,
    NotFound,
    QuotaExceeded,
    RateLimited,
    Rejected,
    SystemClock,
    add,
    shortfall,
    subtract,
)
from nodeyard_fake.options import Behaviour
from nodeyard_fake.shelf import SERVER, Shelf, Thing

QUOTA_FAULT = "quota exceeded for "
HOST_FAULT = "no host has room in "
_CALLS_KEPT = 100_000


@dataclass(slots=True)
class Call:
    """An entry of the call log."""

    time: float
    name: str
    """`limits`, or a verb and a kind, such as `create server` or `list port`."""
    error: BaseException | None = None


@dataclass(slots=True)
class _Script:
    name: str
    error: BaseException
    times: float
    after: bool


class FakeCloud:
    """Thread-safe. The same seed and the same calls give the same faults.

    `create`, `list`, `delete`, `probe`, `add_keys`, `console` and `limits` are the cloud's API:
    they are logged, and they misbehave. The others are for whoever sets the scene, and never fail.
    """

    def __init__(
        self,
        behaviour: Behaviour | None = None,
        *,
        seed: int = 0,
        clock: Clock | None = None,
        directory: Path | None = None,
    ) -> None:
        self.behaviour = behaviour or Behaviour()
        self.directory = directory
        self.calls: deque[Call] = deque(maxlen=_CALLS_KEPT)
        self.kinds_created: set[str] = set()
        self._clock = clock or SystemClock()
        self._epoch = self._clock.time() - self._clock.monotonic()
        self._random = random.Random(seed)
        self._lock = threading.RLock()
        self._shelf = Shelf(directory)
        self._serial = 0
        self._dying: dict[str, None] = {}
        self._scripts: list[_Script] = []
        self._throttled_until = -math.inf

    # Setting the scene

    def now(self) -> float:
        """Return the cloud's time, which ignores jumps of the wall clock."""
        return self._epoch + self._clock.monotonic()

    def behave(self, **changes: Any) -> None:
        """Change some fields of `behaviour`."""
        current = {name: getattr(self.behaviour, name) for name in Behaviour.model_fields}
        self.behaviour = Behaviour(**current | changes)

    def fail(
        self, name: str, error: BaseException, *, times: float = 1, after: bool = False
    ) -> None:
        """Raise `error` from the next calls whose names start with `name`.

        With `after`, each takes effect first: its reply is lost. An error that is no `Exception`
        passes through the driver and the framework, like the death of the process.
        """
        with self._lock:
            self._scripts.append(_Script(name, error, times, after))

    def mend(self) -> None:
        """Call off what is left of every `fail`."""
        with self._lock:
            self._scripts.clear()

    def throttle(self) -> None:
        """Answer every call with "too many requests" until none has come for `retry_after`."""
        self._throttled_until = self.now() + self.behaviour.retry_after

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

    def vanish(self, thing_id: str) -> None:
        """Remove a thing behind its owner's back."""
        with self._lock:
            self._shelf.remove(self._find(thing_id))

    def things(self, kind: str | None = None) -> Sequence[Thing]:
        """Return what really exists."""
        with self._lock:
            self._shelf.sync()
            self._dying.update({t.id: None for t in self._shelf if t.gone_at is not None})
            self._reap()
            return [thing for thing in self._shelf if kind in (None, thing.kind)]

    def used(self) -> Amounts:
        """Return what counts against the quota."""
        with self._lock:
            self._reap()
            return add(self._shelf.used, self.behaviour.foreign)

    # The API

    def limits(self) -> Amounts:
        with self.call("limits"):
            reported = self.behaviour.reports_quota
            return {name: limit if reported else -1 for name, limit in self.behaviour.quota.items()}

    def create(
        self,
        kind: str,
        name: str,
        tags: Mapping[str, str],
        cost: Amounts,
        zone: str | None = None,
        *,
        image: str | None = None,
        joins: bool = False,
    ) -> Thing:
        with self.call(f"create {kind}"):
            behaviour, now, fault = self.behaviour, self.now(), None
            if short := shortfall(cost, subtract(behaviour.quota, self.used())):
                fault = QUOTA_FAULT + ", ".join(short)
                if kind != SERVER or not behaviour.late_quota_check:
                    raise QuotaExceeded(fault)
            if kind != SERVER:
                self.kinds_created.add(kind)
                return self._reply(self.plant(kind, tags, name=name, cost=dict(cost)))
            if self.befalls(behaviour.faults.launch_error):
                raise DriverError("internal server error")
            if self.befalls(behaviour.faults.no_capacity):
                raise NoCapacity("no host has room")
            if zone and zone not in behaviour.zones:
                raise NoCapacity(f"there is no zone {zone}")
            if not fault and zone and shortfall(cost, self._room_in(zone)):
                fault = f"{HOST_FAULT}{zone}"
            if image and not self._shelf.get(image):
                raise Rejected(f"there is no {image}")
            fault = fault or (self._find(image).fault if image else None)
            joins = joins and not self.befalls(behaviour.faults.never_joins)
            if not fault and self.befalls(behaviour.faults.boot_failure):
                fault = "the server failed to boot"
            server = self.plant(
                kind,
                tags,
                name=name,
                cost=dict(cost),
                zone=zone,
                parent=image,
                joins_at=now + behaviour.boot_time + behaviour.join_time if joins else None,
                listed_at=now + behaviour.listing_lag,
                running_at=now + behaviour.boot_time,
                fault=fault,
                answers=not self.befalls(behaviour.faults.never_ready),
            )
            return self._reply(server)

    def list(self, kind: str, tags: Mapping[str, str] | None = None) -> Sequence[Thing]:
        """Return the things of a kind that have these tags, if the cloud heeds filters."""
        with self.call(f"list {kind}"):
            faults, now = self.behaviour.faults, self.now()
            if self.befalls(faults.failed_listing):
                raise DriverError("service unavailable")
            wanted = {} if self.behaviour.ignores_filters else tags or {}
            found = [
                thing
                for thing in self.things(kind)
                if thing.listed_at <= now and wanted.items() <= thing.tags.items()
            ]
            if found and self.befalls(faults.partial_listing):
                del found[self._random.randrange(len(found)) :]
            return found

    def delete(self, kind: str, thing_id: str) -> None:
        with self.call(f"delete {kind}"):
            thing = self._find(thing_id)
            if thing.gone_at is None and not self.befalls(self.behaviour.faults.ignored_delete):
                if kind == SERVER and self.behaviour.delete_time:
                    self.change(thing_id, gone_at=self.now() + self.behaviour.delete_time)
                    self._dying[thing_id] = None
                else:
                    self._shelf.remove(thing)
            self._reply(thing)

    def probe(self, server_id: str) -> bool:
        """Say whether the server answers. This goes to the server, so it is no call."""
        with self._lock:
            server = self._shelf.get(server_id)
            return bool(server and server.answers and server.reachable)

    def add_keys(self, server_id: str, ssh_keys: Sequence[str]) -> None:
        with self.call("update server"):
            server = self._find(server_id)
            self.change(server_id, ssh_keys=[*dict.fromkeys([*server.ssh_keys, *ssh_keys])])
            self._reply(server)

    def console(self, server_id: str) -> str:
        with self.call("read console"):
            server = self._find(server_id)
            return f"{server.name} is booting\n" + (f"{server.fault}\n" if server.fault else "")

    def _room_in(self, zone: str) -> Amounts:
        there = (each for each in self.things(SERVER) if each.zone == zone and not each.fault)
        return subtract(self.behaviour.zones[zone], *(each.cost for each in there))

    @contextmanager
    def call(self, name: str) -> Iterator[None]:
        """Make the block one call of the API: alone, logged, and subject to `fail`."""
        with self._lock:
            call = Call(self.now(), name)
            self.calls.append(call)
            try:
                if call.time < self._throttled_until or self.befalls(
                    self.behaviour.faults.rate_limit
                ):
                    self.throttle()
                    raise RateLimited("too many requests", retry_after=self.behaviour.retry_after)
                self._play_script(name, after=False)
                yield
                self._play_script(name, after=True)
            except BaseException as error:
                call.error = error
                raise

    def _play_script(self, name: str, *, after: bool) -> None:
        for script in self._scripts:
            if script.times > 0 and script.after == after and name.startswith(script.name):
                script.times -= 1
                raise script.error.with_traceback(None)

    def _reply(self, thing: Thing) -> Thing:
        if self.befalls(self.behaviour.faults.lost_reply):
            raise ConnectionResetError("the connection was lost before the reply")
        return thing

    def befalls(self, chance: float) -> bool:
        """Roll the seeded dice."""
        return chance > 0 and self._random.random() < chance

    def _find(self, thing_id: str) -> Thing:
        if thing := self._shelf.get(thing_id):
            return thing
        raise NotFound(f"there is no {thing_id}")

    def _reap(self) -> None:
        for thing_id in [*self._dying]:
            thing = self._shelf.get(thing_id)
            if thing is None or (thing.gone_at or 0) <= self.now():
                del self._dying[thing_id]
                if thing:
                    self._shelf.remove(thing)
