"""The server under the simulator: it crashes, its commits fail, and its calls take their time."""

import heapq
import math
from functools import partial

from nodeyard.config.loading import Config, ProviderConfig
from nodeyard.config.settings import Settings
from nodeyard.engine.state.calls import Build, Launch
from nodeyard.engine.state.errors import Refused
from nodeyard.sdk import DriverError
from nodeyard.store.base import StoreError
from nodeyard.util.event_kinds import EVENT_KINDS
from tests.simulation.cloud import WatchedCloud
from tests.simulation.world import RENAMED
from tests.support.images import GOOD
from tests.support.simulation import Crash, Simulation

_CRASH_CHANCE = _FAILED_COMMIT_CHANCE = 0.008
_MOST_BATCHES = 20_000


class Unanswered(Exception):
    """An order got no reply, so it may or may not have been stored."""


class Server(Simulation):
    def __init__(self, directory, world):
        self.world, self.random = world, world.random
        self.calm = False
        self.performing = self.installation = None
        self.lines = []
        self.batches = self.performed = self.terms = 0
        self._watchers = []
        self._hooks = {}
        self._results = []
        self._outside = []
        self._is_new_term = True
        sections = world.config()
        providers, labels = sections.pop("providers"), sections.pop("labels")
        super().__init__(directory, providers, labels, world.driver, start=False, **sections)
        self.latency = self._latency
        self.store.before_commit = partial(self._perhaps_fail, "before")
        self.store.after_commit = partial(self._perhaps_fail, "after")
        self.store.written = partial(self.tell, "committed")

    # Being watched

    def watch(self, *watchers):
        self._watchers += watchers
        self._hooks.clear()

    def tell(self, hook, *about):
        """Call the watchers that have a method of this name. `checks.Check` lists the names."""
        if (methods := self._hooks.get(hook)) is None:
            found = (getattr(watcher, hook, None) for watcher in self._watchers)
            methods = self._hooks[hook] = [method for method in found if method]
        for method in methods:
            method(*about)

    def log(self, entry):
        self.lines.append((self.now, entry))

    # Orders

    def do(self, command, *args, **keywords):
        """Give an order, and return the reply. Raises Refused or Unanswered."""
        outcome = []

        def take_in(state):
            try:
                outcome.append(command(state, *args, **keywords))
            except Refused as refusal:
                outcome.append(refusal)

        if not self._try(self._batch, take_in):
            raise Unanswered
        if isinstance(outcome[0], Refused):
            raise outcome[0]
        return outcome[0]

    def edit(self, config):
        """Change the config file. The next start or reload reads it."""
        self.sections = dict(config)
        self.config = self._load(self.sections.pop("providers"), self.sections.pop("labels"))

    def reload(self, config):
        self.edit(config)
        setup = self.coordinator.factory.build(self.config, self.coordinator.adapters)
        self.do(lambda state: self.coordinator.reconfigure(setup))

    def later(self, seconds, action):
        """Have something happen that is no part of the server's process."""
        heapq.heappush(self._outside, (self.now + seconds, next(self._order), action))

    # The server's life

    def start(self):
        self._try(self._start)

    def stop(self):
        for _, _, action, (adapter, call, *_) in sorted(self._agenda):
            on_its_way = action == self._perform and isinstance(call, Launch)
            if on_its_way and self._befalls("late-launches", 0.5):
                self.later(self.random.choice([1, 40, 100]), partial(self._land, adapter, call))
        self._results.clear()
        super().stop()
        self.tell("died")

    def perhaps_crash(self, when, what, weight=1):
        if self.coordinator and self._befalls("crashes", _CRASH_CHANCE * weight):
            self.log(f"FAULT: a crash {when} {what}")
            raise Crash

    def _perhaps_fail(self, when):
        self.perhaps_crash(when, "the commit")
        if self._befalls("failed-commits", _FAILED_COMMIT_CHANCE):
            self.log(f"FAULT: the commit fails {when} it is written")
            raise StoreError("no answer")

    def _befalls(self, fault, chance):
        is_on = fault in self.world.on and not self.calm
        return is_on and self.random.random() < chance * self.world.severity

    def _try(self, action, *args):
        """Say whether the action ended. If not, bring the server back, as often as it takes."""
        first = True
        while True:
            try:
                action(*args)
                return first
            except Crash:
                self.crashes += 1
                self.stop()
                self.clock.advance(self.random.choice([0, 0, 2, 50]))
                action = self._start
            except StoreError:
                self.clock.advance(1)
                action = self._read_the_store_again
            first, args = False, ()

    def _start(self):
        self._make_coordinator()
        self._begin_term()

    def _read_the_store_again(self):
        self.coordinator.recover()
        self._begin_term()

    def _begin_term(self):
        self.terms += 1
        self._is_new_term = True
        self.log(f"{self.state.term.id} begins")
        self.tell("began")
        self._batch()

    # Batches and calls

    def _batch(self, command=None):
        state, coordinator = self.state, self.coordinator
        self.batches += 1
        assert self.batches < _MOST_BATCHES, "the engine never rests"
        if self.now > max(state.timers.next_due(), state.now) + 1 and not self._is_new_term:
            self.tell("stalled")
        results, self._results = self._results, []

        def take_in(state):
            for call, result in results:
                self.tell("heard", call, result)
                coordinator.report(call, result)
            if command:
                command(state)

        batch = coordinator.run_batch(take_in)
        self.lines += [(self.now, event) for event in batch.events]
        assert {event.kind for event in batch.events} <= set(EVENT_KINDS)
        records = [record for record in batch.changes.values() if record]
        if self._is_new_term:
            records = [*state.leases.values(), *state.nodes.values(), *state.uploads.values()]
        self.tell("answered", batch, records, self._is_new_term)
        self._is_new_term = False
        for call in batch.calls:
            self.log(("starts", call))
            self.tell("started", call)
            self._schedule(self._perform, coordinator.performer(call), call)

    def _latency(self, call):
        if self._befalls("hung-calls", 0.01):
            return self.random.choice([40, 100, 400])
        if self._befalls("slow-calls", 0.3):
            return self.random.choice([0.3, 2, 6])
        return 0.01

    def _perform(self, adapter, call):
        self._schedule(self._report, adapter, call, self._call(adapter, call))

    def _call(self, adapter, call):
        self.performing = call
        self.performed += 1
        try:
            return self._build(call) if isinstance(call, Build) else adapter.perform(call)
        finally:
            self.performing = None
            self.tell("performed", call)

    def _build(self, call):
        """A stand-in for the build command, which would be a process."""
        if self._befalls("boot-failure", 0.3):
            return DriverError("the build failed")
        files = self.coordinator.image_files
        files.path(files.new_folder(call.folder)).write_bytes(GOOD)
        return files.checked(call.folder, call.format)

    def _land(self, adapter, call):
        self.log(f"FAULT: the launch of {call.owner.node} arrives after its process has died")
        self.tell("landing_late", call)
        self._call(adapter, call)

    def _report(self, adapter, call, result):
        self.log(("ends", call, result))
        self._results.append((call, result))
        # As on the event loop, what arrives together makes one batch.
        soon = (
            self._agenda and self._agenda[0][0] <= self.now and self._agenda[0][2] == self._report
        )
        if not soon:
            self._batch()

    def run(self, seconds):
        end = self.now + seconds
        while True:
            call_due = self._agenda[0][0] if self._agenda else math.inf
            outside_due = self._outside[0][0] if self._outside else math.inf
            due = min(call_due, outside_due, self.state.timers.next_due())
            self._advance_to(min(due, end))
            if due > end:
                return
            if due == call_due:
                _, _, action, arguments = heapq.heappop(self._agenda)
                self._try(action, *arguments)
            elif due == outside_due:
                self._try(heapq.heappop(self._outside)[2])
            else:
                self._try(self._batch)

    def _load(self, providers, labels):
        """Make the settings without a file, since parsing one costs as much as half a run."""
        data = {"providers": providers, "labels": labels} | self.sections
        settings = Settings.model_validate(data | {"state-dir": str(self._path.parent / "state")})
        configs = {}
        for name, each in settings.providers.items():
            options = {label: dict(given) for label, given in each.labels.items()}
            limits = {label: given.pop("limits", {}) for label, given in options.items()}
            commands = {
                label: given.pop("ready-command")
                for label, given in options.items()
                if "ready-command" in given
            }
            prices = {
                label: given.pop("price") for label, given in options.items() if "price" in given
            }
            configs[name] = ProviderConfig(
                each,
                self._driver,
                self._driver.provider_options.model_validate(each.options),
                {key: self._driver.label_options(**given) for key, given in options.items()},
                limits,
                frozenset(key for key, image in settings.images.items() if name in image.providers),
                commands,
                prices,
            )
        return Config(self._path, settings, configs, [], set())

    def _cloud_for(self, name, options):
        name = name.removesuffix(RENAMED)
        if name not in self.clouds:
            self.clouds[name] = WatchedCloud(name, options, self)
        return self.clouds[name]
