"""The real engine, coordinator and fake driver, on one thread and a virtual clock.

The store is a stand-in: a dict that outlives the server. After every step the promises are
checked against what the fake clouds really hold.
"""

import copy
import heapq
import itertools
import json
import math
from collections import Counter
from functools import partial

from nodeyard.config.loading import load_config
from nodeyard.engine.explain import explanations
from nodeyard.engine.leases import leases
from nodeyard.engine.state.caller import ADMIN
from nodeyard.engine.state.errors import Refused
from nodeyard.model.records import Request
from nodeyard.runtime.coordinator import Coordinator
from nodeyard.runtime.drivers.factory import DriverFactory
from nodeyard.runtime.inbox import Command, Inbox
from nodeyard.sdk import NodeDeleter, NodeLauncher, Owner
from nodeyard.store.memory import MemoryStore
from nodeyard.store.provenance import KEY, Mark, Stamp, Trust
from nodeyard.testing import VirtualClock
from nodeyard.util.event_kinds import EVENT_KINDS
from nodeyard_fake import FakeCloud, FakeDriver


class Crash(BaseException):
    """The server's process dies."""


class WatchedStore(MemoryStore):
    def __init__(self):
        super().__init__()
        self.commits = 0
        self.before_commit = self.after_commit = lambda: None
        self.written = lambda changes: None

    def commit(self, changes):
        self.before_commit()
        self.commits += 1
        super().commit(changes)
        self.written(changes)
        self.after_commit()


class Directory:
    """A stand-in for the state directory, which keeps its mark in memory."""

    mark = None

    def location_of(self, store):
        return None

    def read_mark(self):
        return self.mark

    def write_mark(self, stamp):
        self.mark = Mark(stamp.fingerprint, stamp.time)

    def moved_store(self):
        return None

    def was_copied_while_served(self, store):
        return False


def provider(labels=("small",), options=None, **settings):
    """Return a fake provider's section of a config. Keys take `_` in place of `-`."""
    labels = labels if isinstance(labels, dict) else {label: {} for label in labels}
    section = {"driver": "fake", "labels": labels, "options": _dashed(options or {})}
    return section | {"poll-interval": "1s", "idle-poll-interval": "30s"} | _dashed(settings)


def _dashed(section):
    return {key.replace("_", "-"): value for key, value in section.items()}


def driver_with(part, base=FakeDriver, **methods):
    """Return a fake driver that has some methods of one capability replaced."""
    return type("ChangedDriver", (base,), {part: type("Changed", (getattr(base, part),), methods)})


# With no step before the launch and no side resources, the engine takes shorter ways.
PLAIN_DRIVER = driver_with(
    "deleter",
    driver_with("launcher", prepare=NodeLauncher.prepare),
    list_resources=NodeDeleter.list_resources,
)


class Simulation:
    def __init__(
        self, directory, providers, labels=None, driver=FakeDriver, start=True, **sections
    ):
        self.sections = sections
        """More of the config, such as `clusters`."""
        self.clock = VirtualClock()
        self.store, self.directory = WatchedStore(), Directory()
        self.clouds = {}
        self.events = []
        self.crashes = 0
        self.coordinator = None
        self.hangs = lambda call: False
        """Whether a call is held back until `unhang`."""
        self.latency = lambda call: 0.01
        self.checks = [self._check_holders, self._check_launches, self.check_for_bugs]
        """Run after every step."""
        self._path = directory / "nodeyard.yaml"
        self._driver = self._with_our_clouds(driver)
        self._nonces = (f"term{number}" for number in itertools.count(1))
        self._order = itertools.count()
        self._agenda = []
        self._hung = []
        self._holders = {}
        self.config = self._load(providers, labels)
        for name, each in self.config.providers.items():
            self._cloud_for(name, each.options)
        if start:
            self.start()
            self.run(0.1)

    @property
    def state(self):
        return self.coordinator.state

    @property
    def cloud(self):
        """The first provider's cloud."""
        return next(iter(self.clouds.values()))

    @property
    def now(self):
        return self.clock.monotonic()

    # The server's life

    def start(self):
        self._make_coordinator()
        self.together()

    def _make_coordinator(self):
        factory = DriverFactory(self.clock, spawn=lambda task: task())
        self.coordinator = Coordinator(
            self.config, self.store, factory, lambda: next(self._nonces), self.directory
        )
        self.coordinator.planner.steps = 2000
        self._inbox = Inbox(self.coordinator)

    def stop(self):
        self.coordinator, self._agenda, self._hung = None, [], []

    def restart(self, downtime=0, providers=None, labels=None):
        self.stop()
        self.clock.advance(downtime)
        if providers is not None:
            self.config = self._load(providers, labels)
        self.start()

    def reload(self, providers, labels=None):
        config = self._load(providers, labels)
        setup = self.coordinator.factory.build(config, self.coordinator.adapters)
        self.do(lambda state: self.coordinator.reconfigure(setup))
        self.config = config

    def do(self, command, *args, **keywords):
        """Run an engine command in a batch of its own, and return its result."""
        (outcome,) = self.together(lambda state: command(state, *args, **keywords), caller=None)
        if isinstance(outcome, Refused):
            raise outcome
        return outcome

    def together(self, *changes, caller=ADMIN):
        """Send commands for one batch, and return the result or the refusal of each."""
        outcomes = [None] * len(changes)

        def answer(number, result, error):
            outcomes[number] = error or result

        for number, change in enumerate(changes):
            self._inbox.commands.append(Command(change, caller, partial(answer, number)))
        try:
            for batch in self._inbox.run():
                self.events += batch.events
                assert {event.kind for event in batch.events} <= set(EVENT_KINDS)
                for call in batch.calls:
                    self._schedule(self._perform, self.coordinator.performer(call), call)
        except Exception:
            self._inbox.reject_all()
            raise
        self._check()
        return outcomes

    def run(self, seconds):
        """Let time pass. A server that crashes is started again at once."""
        self._run(seconds, lambda: False)

    def until(self, condition, within=3600):
        """Let time pass until `condition` holds, and return how long that took."""
        began = self.now
        assert self._run(within, condition), f"not within {within}s:\n{self.trace()}"
        return self.now - began

    def unhang(self):
        self.hangs, hung, self._hung = lambda call: False, self._hung, []
        for adapter, call in hung:
            self._schedule(self._perform, adapter, call)

    # Asking

    def lease(self, nodes="small", key=None, tenant="default", restricted=False, **terms):
        """Ask for nodes, and return the lease's id."""
        request = Request(nodes={nodes: 1} if isinstance(nodes, str) else nodes, **terms)
        return self.do(leases.create, tenant, request, key, restricted=restricted).id

    def active(self, nodes="small", **terms):
        lease_id = self.lease(nodes, **terms)
        self.until_state(lease_id, "active")
        return lease_id

    def until_state(self, lease_id, state, within=3600):
        return self.until(lambda: self.state_of(lease_id) == state, within)

    def release(self, lease_id):
        self.do(leases.release, lease_id)

    def renew(self, lease_id, ttl=None):
        self.do(leases.renew, lease_id, ttl)

    # Looking

    def state_of(self, lease_id):
        return self.state.leases[lease_id].state

    def states_of(self, *lease_ids):
        return [self.state_of(lease_id) for lease_id in lease_ids]

    def reason_of(self, lease_id):
        return self.state.leases[lease_id].reason

    def nodes_of(self, lease_id):
        return self.state.nodes_of(self.state.leases[lease_id])

    def node_of(self, lease_id):
        (node,) = self.nodes_of(lease_id)
        return node

    def nodes(self, state=None, label=None):
        found = self.state.nodes.values()
        return [
            node for node in found if state in (None, node.state) and label in (None, node.label)
        ]

    def servers(self, name=None):
        return (self.clouds[name] if name else self.cloud).things("server")

    def calls(self, name, cloud=None):
        return [call for call in (cloud or self.cloud).calls if call.name.startswith(name)]

    def kinds(self, kind):
        return [event for event in self.events if event.kind == kind]

    def alarms(self):
        return {alarm.code: alarm.message for alarm in self.state.journal.alarms.values()}

    def explain(self, identifier, caller=ADMIN):
        found = explanations.explain(self.coordinator.state_now(), identifier, caller)
        return "\n".join([found.summary, *found.details])

    def tags(self, node_id, provider=None):
        name = provider or next(iter(self.clouds))
        return Owner(installation=self.state.installation, provider=name, node=node_id).tags()

    def retired_ids(self, count=1, label="small"):
        """Return node ids that the store issued and retired, for planting leaks."""
        lease_id = self.active({label: count})
        node_ids = [node.id for node in self.nodes_of(lease_id)]
        self.release(lease_id)
        self.until(lambda: not self.state.nodes.keys() & set(node_ids))
        return node_ids

    def backup(self):
        return copy.copy(self.store.items)

    def restore(self, backup, noticed=False):
        self.stop()
        self.put_back(backup, noticed)
        self.start()

    def put_back(self, backup, noticed):
        """Import a backup; or, if it is not `noticed`, go back to a snapshot of the whole disk."""
        self.store.items, self.directory.mark = dict(backup), None
        if noticed:
            self.store.items[KEY] = Stamp(self.store.fingerprint, 0, Trust.RESTORED).encode()

    def trace(self, lines=60):
        return "\n".join(
            f"{event.time % 10_000:9.2f} {event.kind} {event.node or event.lease or ''} "
            f"{event.provider or ''}: {event.message}"
            for event in self.events[-lines:]
        )

    # Inside

    def _load(self, providers, labels):
        self._path.write_text(
            json.dumps(
                {"state-dir": "state", "labels": labels or {}, "providers": providers}
                | self.sections
            )
        )
        return load_config(self._path, {}, find_driver=lambda name: self._driver)

    def _cloud_for(self, name, options):
        if name not in self.clouds:
            self.clouds[name] = FakeCloud(options, seed=options.seed, clock=self.clock)
        return self.clouds[name]

    def _with_our_clouds(self, base):
        cloud_for = self._cloud_for

        class Driver(base):
            def __init__(self, options, labels, context):
                super().__init__(options, labels, context)
                self.cloud = cloud_for(context.provider, options)

            def api(self):
                self._reused = None  # a test's changes to the cloud outlast a reload
                return super().api()

        return Driver

    def _schedule(self, action, adapter, call, *more):
        when = self.now + self.latency(call)
        heapq.heappush(self._agenda, (when, next(self._order), action, (adapter, call, *more)))

    def _perform(self, adapter, call):
        if self.hangs(call):
            self._hung.append((adapter, call))
            return
        self._schedule(self._report, adapter, call, adapter.perform(call))
        self._check()

    def _report(self, adapter, call, result):
        self._inbox.results.append((call, result))
        self.together()

    def _run(self, seconds, condition):
        end = self.now + seconds
        while not condition():
            call_due = self._agenda[0][0] if self._agenda else math.inf
            due = min(call_due, self.state.timers.next_due())
            if due > end:
                self.clock.advance(max(end - self.now, 0))
                return condition()
            self._advance_to(due)
            try:
                if due == call_due:
                    _, _, action, arguments = heapq.heappop(self._agenda)
                    action(*arguments)
                else:
                    self.together()
            except Crash:
                self.recover_from_crash()
        return True

    def _advance_to(self, when):
        while self.now < when:  # once is not always enough, with rounding
            self.clock.advance(max(when - self.now, 1e-9))

    def recover_from_crash(self):
        while True:
            self.crashes += 1
            try:
                return self.restart()
            except Crash:
                continue

    def _check(self):
        for check in self.checks:
            check()

    def check_for_bugs(self):
        """The server outlives a bug, so a test would not notice one by itself."""
        assert "internal-error" not in self.alarms(), self.alarms()["internal-error"]

    def _check_holders(self):
        """Promise 1: a node serves one holder, once."""
        for node in self.state.nodes.values():
            if node.state == "in-use":
                assert self._holders.setdefault(node.id, node.lease) == node.lease, self.trace()

    def _check_launches(self):
        """Promise 4: no node has two instances, unless a test plants the second."""
        for cloud in self.clouds.values():
            names = Counter(server.name for server in cloud.things("server") if server.name)
            assert max(names.values(), default=0) <= 1, self.trace()
