"""The fake cloud's API. It knows nothing about Nodeyard, and only stores objects with tags."""

import math
import random
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from nodeyard.sdk import (
    Amounts,
    Clock,
    DriverError,
    NoCapacity,
    QuotaExceeded,
    RateLimited,
    Rejected,
    SystemClock,
    Unsupported,
    shortfall,
    subtract,
)
from nodeyard_fake.cloud_state import Scene
from nodeyard_fake.options import Behaviour, FakeHost
from nodeyard_fake.scheduler import Allocation, Scheduler
from nodeyard_fake.storage import GROUP, SERVER, Thing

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


class FakeCloud(Scene):
    """A simulated cloud. It is thread-safe, and the same seed and calls give the same faults.

    The methods from `limits` to `console` are the cloud's API, so they are logged and can fail. The
    other methods let a test set up or inspect the cloud.
    """

    def __init__(
        self,
        behaviour: Behaviour | None = None,
        *,
        seed: int = 0,
        clock: Clock | None = None,
        directory: Path | None = None,
    ) -> None:
        super().__init__(behaviour or Behaviour(), clock or SystemClock(), directory)
        self.calls: deque[Call] = deque(maxlen=_CALLS_KEPT)
        self._random = random.Random(seed)
        self._scripts: list[_Script] = []
        self._throttled_until = -math.inf

    # Making calls fail

    def fail(
        self, name: str, error: BaseException, *, times: float = 1, after: bool = False
    ) -> None:
        """Raise `error` from the next calls whose names start with `name`.

        With `after`, each call takes effect first, as if its reply were lost. An error that is not
        an `Exception` passes through the driver and the framework, which simulates a crash.
        """
        with self._lock:
            self._scripts.append(_Script(name, error, times, after))

    def mend(self) -> None:
        """Cancel the remaining failures that `fail` has set up."""
        with self._lock:
            self._scripts.clear()

    def throttle(self) -> None:
        """Answer every call with "too many requests" until none has come for `retry_after`."""
        self._throttled_until = self.now() + self.behaviour.retry_after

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
        host: str | None = None,
        allocation: Allocation | None = None,
        group: str | None = None,
        variant: str | None = None,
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
                raise NoCapacity("no host has capacity")
            if self.befalls(behaviour.faults.launch_rate_limit):
                wait = behaviour.retry_after
                raise RateLimited("too many launches", retry_after=wait, this_kind_only=True)
            if variant in behaviour.stock and not self._is_in_stock(variant):
                raise NoCapacity(f"there is no capacity for {variant}")
            if zone and zone not in {*behaviour.zones, *(h.zone for h in behaviour.hosts.values())}:
                raise NoCapacity(f"there is no zone {zone}")
            if host or group or behaviour.hosts:
                asked, host = host, self._schedule(name, cost, zone, host, allocation or {}, group)
                allocation = allocation if host == asked else None
                zone = behaviour.hosts.get(host, FakeHost()).zone or zone
            if not fault and zone in behaviour.zones and shortfall(cost, self._free_in_zone(zone)):
                fault = f"{HOST_FAULT}{zone}"
            if image and not self._storage.get(image):
                raise Rejected(f"there is no {image}")
            if image and not self._find(image).published:
                raise Rejected(f"{image} has not been published")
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
                host=host,
                allocation=dict(allocation or {}),
                group=group,
                variant=variant,
                parent=image,
                joins_at=now + behaviour.boot_time + behaviour.join_time if joins else None,
                created_at=now,
                listed_at=now + behaviour.listing_lag,
                running_at=now + behaviour.boot_time,
                fault=fault,
                answers=not self.befalls(behaviour.faults.never_ready),
            )
            return self._reply(server)

    def create_group(self, name: str, tags: Mapping[str, str], policy: str) -> Thing:
        """Make a group of servers, unless there is one of that name."""
        with self.call(f"create {GROUP}"):
            self.kinds_created.add(GROUP)
            return self._reply(
                self._group(name) or self.plant(GROUP, tags, name=name, policy=policy)
            )

    def list_hosts(self) -> Mapping[str, FakeHost]:
        with self.call("list hypervisor"):
            if self.befalls(self.behaviour.faults.failed_listing):
                raise DriverError("service unavailable")
            return self.behaviour.hosts

    def migrate(self, server_id: str, host: str, allocation: Allocation | None = None) -> None:
        with self.call("migrate server"):
            if not self.behaviour.live_migration:
                raise Unsupported("this cloud cannot move a running server")
            scheduler, server = self._scheduler(), self._find(server_id)
            up = server.running_at <= self.now() and server.gone_at is None and not server.fault
            if not up or server.moving_to or server.host == host or self.is_dead(server.host):
                raise Rejected(f"{server_id} cannot move to {host} in its present state")
            if why := scheduler.refusal(host, server.cost, allocation or {}):
                raise NoCapacity(why)
            self.change(
                server_id,
                moving_to=host,
                moved_at=self.now() + self.behaviour.migration_time,
                next_allocation=dict(allocation or {}),
                move_fails=self.befalls(self.behaviour.faults.failed_migration),
            )
            self._reply(server)

    def list(self, kind: str, tags: Mapping[str, str] | None = None) -> Sequence[Thing]:
        """Return the objects of a kind with these tags, or all of them if `ignores_filters`."""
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
            if self.behaviour.hosts:
                self._storage.sync()
            thing = self._find(thing_id)
            if thing.gone_at is None and not self.befalls(self.behaviour.faults.ignored_delete):
                if kind == SERVER and (self.behaviour.delete_time or self.is_dead(thing.host)):
                    self.change(thing_id, gone_at=self.now() + self.behaviour.delete_time)
                    self._changing[thing_id] = None
                else:
                    self._remove(thing)
            self._reply(thing)

    def probe(self, server_id: str) -> bool:
        """Say whether the server answers. This is not an API call, so it is not logged."""
        with self._lock:
            server = self._storage.get(server_id)
            up = server and server.reachable and not self.is_dead(server.host)
            return bool(server and up and server.answers and not server.stopped)

    def add_keys(self, server_id: str, ssh_keys: Sequence[str]) -> None:
        with self.call("update server"):
            server = self._find(server_id)
            self.change(server_id, ssh_keys=[*dict.fromkeys([*server.ssh_keys, *ssh_keys])])
            self._reply(server)

    def add_tags(self, server_id: str, tags: Mapping[str, str]) -> None:
        with self.call("update server"):
            server = self._find(server_id)
            self.change(server_id, tags={**server.tags, **tags})
            self._reply(server)

    def console(self, server_id: str) -> str:
        with self.call("read console"):
            server = self._find(server_id)
            return f"{server.name} is booting\n" + (f"{server.fault}\n" if server.fault else "")

    def _schedule(
        self,
        name: str,
        cost: Amounts,
        zone: str | None,
        asked: str | None,
        allocation: Allocation,
        group: str | None,
    ) -> str:
        """Choose a new server's host, or refuse it."""
        scheduler = self._scheduler()
        if asked:
            if why := scheduler.refusal(asked, cost, allocation):
                raise NoCapacity(why)
            if not self.befalls(self.behaviour.faults.wrong_host):
                return asked
        choices = [each for each in scheduler.with_capacity(cost, zone) if each != asked]
        if group:
            if not (found := self._group(group)):
                raise Rejected(f"there is no group {group}")
            choices = scheduler.satisfying(found, choices, name)
        if choice := next(iter(choices), asked):
            return choice
        member = f" for a member of group {group}" if group else ""
        raise NoCapacity(f"no host has capacity{member}")

    def _is_in_stock(self, variant: str) -> bool:
        taken = sum(server.variant == variant for server in self.things(SERVER))
        return taken < self.behaviour.stock[variant]

    def _scheduler(self) -> Scheduler:
        return Scheduler(self.behaviour.hosts, self.things(SERVER), self.is_dead)

    def _group(self, name: str) -> Thing | None:
        return next((each for each in self.things(GROUP) if each.name == name), None)

    def _free_in_zone(self, zone: str) -> Amounts:
        there = (each for each in self.things(SERVER) if each.zone == zone and not each.fault)
        return subtract(self.behaviour.zones[zone], *(each.cost for each in there))

    @contextmanager
    def call(self, name: str) -> Iterator[None]:
        """Run the block as one API call, which holds the lock, is logged, and can be failed."""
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
        """Return True with the probability `chance`, using the seeded random generator."""
        return chance > 0 and self._random.random() < chance
