"""The test harness: it calls the provider under test for the cases."""

import itertools
import logging
import math
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import TypeVar, TypeVarTuple

from nodeyard.config.errors import ConfigError, Problem
from nodeyard.config.loading import Config
from nodeyard.runtime.coordinator import random_nonce
from nodeyard.runtime.drivers.adapter import DriverAdapter
from nodeyard.runtime.drivers.factory import DriverFactory
from nodeyard.runtime.drivers.policies import provider_policy
from nodeyard.runtime.logs import log, start_logging
from nodeyard.sdk import (
    Clock,
    DriverError,
    Host,
    Instance,
    LaunchSpec,
    Listing,
    NoCapacity,
    NotFound,
    Owner,
    Refusal,
    Resource,
    State,
    SystemClock,
)
from nodeyard.sdk.capability import checked_listing
from nodeyard.sdk.ownership import LABEL_TAG
from nodeyard.testing import configs
from nodeyard.testing.conformance import driver_calls
from nodeyard.testing.conformance.cleanup import Cleanup
from nodeyard.testing.conformance.outcomes import Breach, Skipped, require
from nodeyard.testing.conformance.placer import Placer
from nodeyard.testing.conformance.zones import Zones
from nodeyard.testing.relay.options import redirected
from nodeyard.testing.relay.server import Relay
from nodeyard.testing.relay.traffic import Traffic
from nodeyard.util.files import remove_tree
from nodeyard.util.text import quote, suggestion
from nodeyard.util.units import format_duration

T = TypeVar("T")
U = TypeVar("U")
A = TypeVarTuple("A")
Listed = Callable[[], dict[str, Instance]]


class Harness(AbstractContextManager["Harness"]):
    """Acts as a separate installation, so a real server leaves its instances alone."""

    def __init__(
        self,
        config: Config,
        provider: str,
        *,
        label: str | None = None,
        instances: int = 5,
        intercept: str | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.provider = provider
        self.labels = _chosen_labels(config, provider, label)
        """The labels to check. Most cases launch only the first."""
        self.chosen_label = next(iter(self.labels), None)
        self.installation = f"check{random_nonce()}"
        self.clock = clock or SystemClock()
        self.settings = config.providers[provider].settings
        self.factory = DriverFactory(self.clock)
        self._directory = configs.temporary_directory()
        # With no warm pools, clusters or images, the engine launches only what a case asks for.
        settings = config.settings.model_copy(update={"labels": {}, "clusters": {}, "images": {}})
        only = replace(config, settings=settings, providers={provider: config.providers[provider]})
        self.config = configs.isolated(only, self._directory)
        self.most_instances = instances
        self._serials = itertools.count(1)
        self._settled = self.clock.monotonic()
        """The time from which listings must show every instance that was launched."""
        self.halted: str | None = None
        """Why it is unsafe to launch anything more, if it is."""
        self.machines = 0
        """How many instances the kit has made, counting launches whose outcome is unknown."""
        self.most_machines: float = math.inf
        self.refused: LaunchSpec | None = None
        """The last launch that met NoCapacity."""
        self.untried: list[str] = []
        """What cases had to leave out, for the summary."""
        self._zones: dict[str, Zones] = {}
        self._placer: Placer | None = None
        self.traffic = Traffic()
        self.relay = Relay(self.traffic) if intercept else None
        self.cleanup = Cleanup(self)
        with ExitStack() as failing:
            failing.callback(remove_tree, self._directory)
            if self.relay and intercept:
                failing.callback(self.relay.close)
                self.config = redirected(self.config, provider, intercept, self.relay.in_front_of)
            self._use(self.new_adapter())
            failing.pop_all()
        self.policy = provider_policy(self.adapter, self.adapter.config)

    def _use(self, adapter: DriverAdapter) -> None:
        self.adapter, self.driver, self.launcher = adapter, adapter.driver, adapter.launcher
        self.deleter, self.quota = adapter.deleter, adapter.quota
        self.inventory = adapter.inventory
        """The driver's inventory, or None if it has none or it is disabled."""

    @property
    def label(self) -> str:
        if self.chosen_label is None:
            raise Skipped("the provider has no label to launch")
        return self.chosen_label

    def __exit__(self, *exception: object) -> None:
        """Clean up after an interruption. The driver's files stay if anything may be left."""
        try:
            with suppress(Breach, DriverError):
                self.clean_up()
        finally:
            with suppress(Breach, DriverError):
                self.call("close", self.driver.close)
            if self.relay:
                self.relay.close()
        if any(exception) and (self.cleanup.is_needed or self.cleanup.left):
            # The last case, which reports this, has not run.
            left = self.cleanup.report(self.cleanup.left)
            log.warning("%s", left or f"what installation {self.installation} made may be left")
        if not self.cleanup.is_needed and not self.cleanup.left:
            with suppress(OSError):
                remove_tree(self._directory)

    def take_over_logging(self) -> None:
        start_logging(logging.WARNING, self.factory.redact)

    def new_adapter(self) -> DriverAdapter:
        """Create a new driver object, as a restart of the server would."""
        adapter = self.factory.build(self.config, {}).adapters[self.provider]
        adapter.apply_config(adapter.config)
        return adapter

    @contextmanager
    def restarted(self) -> Iterator[None]:
        """Make calls to a new driver object, which has not logged in or cached anything."""
        usual = self.adapter
        self._use(self.new_adapter())
        try:
            with closing(self.driver):
                yield
        finally:
            self._use(usual)

    @contextmanager
    def using(self, label: str) -> Iterator[None]:
        """Launch another label. Clean up before and after, since capacity is counted by label."""
        self.clean_up()
        usual, self.chosen_label = self.chosen_label, label
        try:
            yield
            self.clean_up()
        finally:
            self.chosen_label = usual

    # Calls

    def call(
        self, what: str, work: Callable[[*A], T], *args: *A, seconds: float | None = None
    ) -> T:
        tap = None if self.relay else self.traffic.tap
        return driver_calls.call(self.driver, what, lambda: work(*args), seconds, tap)

    def call_on_missing(
        self, target: str, what: str, work: Callable[[*A], object], *args: *A
    ) -> None:
        """Make a call whose `target` no longer exists. It must succeed or raise NotFound."""
        try:
            with suppress(NotFound):
                self.call(what, work, *args)
        except DriverError as error:
            raise Breach(f"for {target}, {driver_calls.describe(error)}: raise NotFound") from None

    def together(self, work: Callable[[T], U], items: Iterable[T]) -> list[U]:
        """Do the work for all items at the same moment, each on a thread of its own."""
        todo = list(items)
        start = threading.Barrier(len(todo))

        def run(item: T) -> U:
            start.wait()
            return work(item)

        with ThreadPoolExecutor(len(todo)) as pool:
            return list(pool.map(run, todo))

    def observe(self, installation: str | None = None) -> Listing:
        """List the instances, as the harness or another installation sees them."""
        seen = self.call("list_instances", self.launcher.observe, installation or self.installation)
        self.cleanup.note_listing((*seen.ours, *seen.foreign))
        return seen

    def listing(self) -> dict[str, Instance]:
        seen = self.observe()
        return {instance.id: instance for instance in (*seen.ours, *seen.foreign)}

    def all_resources(self) -> list[Resource]:
        return self.call(
            "list_resources", lambda: list(checked_listing(self.deleter.list_resources(), Resource))
        )

    def resources(self) -> list[Resource]:
        """Return the side resources that carry the harness's tags."""
        return list(filter(self.cleanup.is_tagged, self.all_resources()))

    def hosts(self, installation: str | None = None) -> list[Host]:
        """List the hosts, as the harness or another installation sees them."""
        assert self.inventory
        return self.call("list_hosts", self.inventory.hosts, self.observe(installation))

    def spec(self, *, installation: str | None = None, placed: bool = True) -> LaunchSpec:
        node = f"{self.installation}-{next(self._serials)}"
        owner = Owner(
            installation=installation or self.installation, provider=self.provider, node=f"n-{node}"
        )
        spec = LaunchSpec(
            name=f"nodeyard-{node}",
            tags=owner.tags() | {LABEL_TAG: self.label},
            label=self.label,
            options=self.driver.labels[self.label],
            zone=self.zones_for(self.label).choose() if placed else None,
        )
        if not self.inventory or not placed:
            return spec
        # If the hosts are full, choose one anyway: the case may be testing the refusal.
        if (booking := self.placer().book() or self.placer().overbook()) is None:
            raise Skipped(f"no host has capacity for {self.label}")
        return replace(spec, host=booking.host, allocation=booking.allocation)

    def placer(self) -> Placer:
        """Return the placer, which holds the capacity reserved since the last `clean_up`."""
        assert self.inventory
        if self._placer is None:
            demand = self.call("demand", self.inventory.demands)[self.label]

            def look() -> bool:
                self._placer = Placer(self.hosts(), self.label, demand)
                return self._placer.capacity(1) > 0

            # What the last case deleted may still be in a host's usage.
            self.poll(look, self.policy.listing_lag)
        assert self._placer
        return self._placer

    @cached_property
    def zones(self) -> tuple[str, ...]:
        return self.call("zones", self.adapter.zones)

    def zones_for(self, label: str) -> Zones:
        if label not in self._zones:
            self._zones[label] = Zones(() if self.inventory else self.zones)
        return self._zones[label]

    def prepare(self, spec: LaunchSpec) -> None:
        self.cleanup.is_needed = True
        with self._noting_refusal(spec):
            self.until(
                lambda: self.call("prepare", self.launcher.prepare, spec),
                self.policy.launch_timeout,
                "prepare did not return True",
            )

    def launch(self, spec: LaunchSpec) -> str:
        """Prepare and launch. Return the instance's id."""
        self.prepare(spec)
        return self.launch_prepared(spec)

    def launch_prepared(self, spec: LaunchSpec) -> str:
        self.require_budget()
        since = len(self.traffic.writes)
        try:
            with self._noting_refusal(spec):
                result = self.call("launch", self.launcher.launch, spec)
        except Refusal:
            raise
        except BaseException:
            self.note_launch(None)
            raise
        instance_id = result.id if isinstance(result, Instance) else result
        if not isinstance(instance_id, str) or not instance_id:
            self.note_launch(None)
            raise Breach(f"launch returned {quote(result)}: return the new instance's id, as text")
        self.note_launch(instance_id, spec)
        self.cleanup.creations.learn(instance_id, since)
        return instance_id

    def require_budget(self, machines: int = 1) -> None:
        if self.machines + machines > self.most_machines:
            raise Skipped(f"the kit said that it would make at most {self.most_machines} machines")

    def note_launch(self, instance_id: str | None, spec: LaunchSpec | None = None) -> None:
        """Record a launch. Pass None as the id if its outcome is unknown."""
        self.machines += 1
        self.cleanup.is_needed = True
        self.restart_lag()
        if instance_id is None:
            self.cleanup.is_uncertain = True
        else:
            self.cleanup.unseen[instance_id] = spec
        if spec:
            self.zones_for(spec.label).filled[spec.zone] += 1

    @contextmanager
    def _noting_refusal(self, spec: LaunchSpec) -> Iterator[None]:
        try:
            yield
        except NoCapacity:
            self.refused = spec
            raise

    def restart_lag(self) -> None:
        """Note that something may just have been created, and may not be listed yet."""
        self._settled = self.clock.monotonic() + self.policy.listing_lag

    @property
    def is_settled(self) -> bool:
        return self.clock.monotonic() >= self._settled

    def settle(self) -> None:
        """Wait out the listing lag of the last launch."""
        self.clock.sleep(max(self._settled - self.clock.monotonic(), 0))

    def missing(self, ids: Collection[str], listing: Listed | None = None) -> list[str]:
        """Return the ids that are unlisted or being deleted, allowing for the listing lag."""

        def look() -> list[str]:
            found = (listing or self.listing)()
            return [key for key in ids if key not in found or found[key].state is State.DELETING]

        early = not self.is_settled
        if (lacking := look()) and early:
            self.settle()
            return look()
        return lacking

    def delete(self, instance: Instance) -> None:
        self.cleanup.note_delete(instance.id)
        with suppress(NotFound):
            self.call("delete", self.deleter.delete, instance)

    # Waiting

    def until(self, look: Callable[[], T | None], seconds: float, failure: str) -> T:
        if found := self.poll(look, seconds):
            return found
        raise Breach(f"{failure} within {format_duration(seconds)}")

    def poll(self, look: Callable[[], T | None], seconds: float) -> T | None:
        """Call `look` until its result is true, and return it. The last try is after `seconds`."""
        began = self.clock.monotonic()
        while True:
            waited = self.clock.monotonic() - began
            if (found := look()) or waited >= seconds:
                return found
            self.clock.sleep(max(self.policy.poll_interval, min(waited / 10, 10)))

    def listed(self, instance_id: str) -> Instance:
        lag = self.policy.listing_lag
        if instance := self.poll(lambda: self.listing().get(instance_id), lag):
            # Cases delete the instance that this returns, so its tags must prove its owner.
            require(
                self.cleanup.is_tagged(instance),
                f"launch returned {instance_id}, which is listed without the launch's tags: store "
                "all of `spec.tags` unchanged in the call that creates the instance, list them, "
                "and return that very instance's id",
            )
            return instance
        raise Breach(
            f"instance {instance_id} was launched, but was not listed within the listing lag of "
            f"{format_duration(lag)}: list instances in every state and from every page, under "
            "the id that launch returns; or raise `listing_lag`"
        )

    def clean_up(self) -> None:
        """Remove everything that the cases have made."""
        self._placer = None
        for zones in self._zones.values():
            zones.empty()
        self.cleanup.run()


def _chosen_labels(config: Config, provider: str, label: str | None) -> list[str]:
    if provider not in config.providers:
        cause = f"there is no provider {quote(provider)}{suggestion(provider, config.providers)}"
    elif not (labels := config.providers[provider].labels):
        driver = config.providers[provider].driver
        if label is None and (driver.scaler or driver.uploader):
            return []
        cause = f"provider {provider} has no label to launch"
    elif label is not None and label not in labels:
        cause = f"provider {provider} has no label {quote(label)}{suggestion(label, labels)}"
    else:
        images = {each: config.providers[provider].image_of(each) for each in labels}
        wanted = [label] if label else list(labels)
        if usable := [each for each in wanted if not images[each]]:
            return usable
        image = images[wanted[0]]
        cause = f"only a server knows which version of {image} to boot; name another label"
    raise ConfigError(Problem(config.path, None, cause))
