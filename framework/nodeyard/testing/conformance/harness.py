"""The test harness: it calls the provider under test, and cleans up what the cases create."""

import itertools
import logging
import threading
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cached_property
from typing import TypeVar, TypeVarTuple

from nodeyard.config.errors import ConfigError, Problem
from nodeyard.config.loading import Config
from nodeyard.runtime.coordinator import random_nonce
from nodeyard.runtime.drivers.adapter import DriverAdapter
from nodeyard.runtime.drivers.factory import DriverFactory
from nodeyard.runtime.drivers.policies import provider_policy
from nodeyard.runtime.logs import start_logging
from nodeyard.sdk import (
    Clock,
    DriverError,
    Host,
    Instance,
    LaunchSpec,
    Listing,
    NotFound,
    Owner,
    Refusal,
    Resource,
    State,
    SystemClock,
)
from nodeyard.sdk.capability import checked_listing
from nodeyard.sdk.ownership import INSTALLATION_TAG, LABEL_TAG
from nodeyard.testing import configs
from nodeyard.testing.conformance import driver_calls
from nodeyard.testing.conformance.outcomes import Breach, Skipped, require
from nodeyard.testing.conformance.placer import Placer
from nodeyard.util.files import remove_tree
from nodeyard.util.text import listed, quote, suggestion
from nodeyard.util.units import format_duration

T = TypeVar("T")
U = TypeVar("U")
A = TypeVarTuple("A")
Listed = Callable[[], dict[str, Instance]]

# How much longer to wait for an instance that a faulty driver lists late, such as once it runs.
_LATE_LISTING_SECONDS = 60.0


class Harness(AbstractContextManager["Harness"]):
    """Acts as a separate installation, so a real server leaves its instances alone."""

    def __init__(
        self,
        config: Config,
        provider: str,
        *,
        label: str | None = None,
        instances: int = 5,
        clock: Clock | None = None,
    ) -> None:
        self.provider = provider
        self.chosen_label = _chosen_label(config, provider, label)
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
        self.unseen: set[str] = set()
        """Ids returned by launches that no listing has yet shown with the harness's tags."""
        self._uncertain = False
        self._settled = self.clock.monotonic()
        """The time from which listings must show every instance that was launched."""
        self.halted: str | None = None
        """Why it is unsafe to launch anything more, if it is."""
        self.proven_clean = True
        try:
            self.adapter = self.new_adapter()
        except ConfigError:
            remove_tree(self._directory)
            raise
        self.policy = provider_policy(self.adapter, self.adapter.config)
        self.driver, self.launcher = self.adapter.driver, self.adapter.launcher
        self.deleter, self.quota = self.adapter.deleter, self.adapter.quota
        self.inventory = self.adapter.inventory
        """The driver's inventory, or None if it has none or it is disabled."""
        self._placer: Placer | None = None

    @property
    def label(self) -> str:
        if self.chosen_label is None:
            raise Skipped("the provider has no label to launch")
        return self.chosen_label

    def __exit__(self, *_: object) -> None:
        """Clean up after an interruption. The driver's files stay if anything may be left."""
        try:
            if not self.proven_clean:
                with suppress(Breach, DriverError):
                    self.clean_up()
        finally:
            with suppress(Breach, DriverError):
                self.call("close", self.driver.close)
        if self.proven_clean and not self.unseen:
            with suppress(OSError):
                remove_tree(self._directory)

    def take_over_logging(self) -> None:
        start_logging(logging.WARNING, self.factory.redact)

    def new_adapter(self) -> DriverAdapter:
        """Create a new driver object, as a restart of the server would."""
        adapter = self.factory.build(self.config, {}).adapters[self.provider]
        adapter.apply_config(adapter.config)
        return adapter

    # Calls

    def call(
        self, what: str, work: Callable[[*A], T], *args: *A, seconds: float | None = None
    ) -> T:
        return driver_calls.call(self.driver, what, lambda: work(*args), seconds)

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
        return self.call("list_instances", self.launcher.observe, installation or self.installation)

    def listing(self) -> dict[str, Instance]:
        seen = self.observe()
        found = {instance.id: instance for instance in (*seen.ours, *seen.foreign)}
        self.unseen -= {key for key, instance in found.items() if self._is_tagged(instance)}
        return found

    def all_resources(self) -> list[Resource]:
        return self.call(
            "list_resources", lambda: list(checked_listing(self.deleter.list_resources(), Resource))
        )

    def resources(self) -> list[Resource]:
        """Return the side resources that carry the harness's tags."""
        return [resource for resource in self.all_resources() if self._is_tagged(resource)]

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
            zone=None if self.inventory else next(iter(self.zones), None),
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

    def prepare(self, spec: LaunchSpec) -> None:
        self.proven_clean = False
        self.until(
            lambda: self.call("prepare", self.launcher.prepare, spec),
            self.policy.launch_timeout,
            "prepare did not return True",
        )

    def launch(self, spec: LaunchSpec) -> str:
        """Prepare and launch. Return the instance's id."""
        self.prepare(spec)
        try:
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
        self.note_launch(instance_id)
        return instance_id

    def note_launch(self, instance_id: str | None) -> None:
        """Record a launch. Pass None as the id if its outcome is unknown."""
        self.proven_clean = False
        self._settled = self.clock.monotonic() + self.policy.listing_lag
        if instance_id is None:
            self._uncertain = True
        else:
            self.unseen.add(instance_id)

    def settle(self) -> None:
        """Wait out the listing lag of the last launch."""
        self.clock.sleep(max(self._settled - self.clock.monotonic(), 0))

    def missing(self, ids: Collection[str], listing: Listed | None = None) -> list[str]:
        """Return the ids that are unlisted or being deleted, allowing for the listing lag."""

        def look() -> list[str]:
            found = (listing or self.listing)()
            return [key for key in ids if key not in found or found[key].state is State.DELETING]

        early = self.clock.monotonic() < self._settled
        if (lacking := look()) and early:
            self.settle()
            return look()
        return lacking

    def delete(self, instance: Instance) -> None:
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
                self._is_tagged(instance),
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

    # Cleaning up

    def leftovers(self) -> list[Instance | Resource]:
        """Return everything that the harness created and the provider still lists."""
        found = self.listing().values()
        instances = [each for each in found if self._is_tagged(each)]
        return [*instances, *self.resources()]

    def clean_up(self) -> None:
        """Delete everything that the harness created, until two listings show none of it."""
        self._placer = None
        if self.proven_clean:
            return
        if self._uncertain:
            self.settle()
        self.poll(
            lambda: self.unseen <= self.listing().keys(),
            self.policy.listing_lag + _LATE_LISTING_SECONDS,
        )
        clean_looks, left = 0, list[Instance | Resource]()

        def look() -> bool:
            nonlocal clean_looks, left
            left = self.leftovers()
            clean_looks = 0 if left else clean_looks + 1
            self._delete_all(left)
            return clean_looks >= 2

        timeout = self.policy.delete_timeout + self.policy.listing_lag
        if not self.poll(look, timeout):
            raise Breach(
                f"{listed(each.id for each in left) or 'something'} is still listed after deletes "
                f"for {format_duration(timeout)}: make the driver delete it, and leave it out of "
                f"listings once it has gone; `nodeyard provider purge` can then remove what "
                f"installation {self.installation} left"
            )
        self._uncertain, self.proven_clean = False, True

    def _delete_all(self, things: list[Instance | Resource]) -> None:
        instances = [each for each in things if isinstance(each, Instance)]
        order = self.deleter.resource_order
        # Other cases check these errors. Here it only matters that the objects disappear.
        for instance in instances:
            with suppress(DriverError):
                self.delete(instance)
        resources = [] if instances else [each for each in things if isinstance(each, Resource)]
        for resource in sorted(resources, key=lambda each: [*order, each.kind].index(each.kind)):
            with suppress(DriverError):
                self.call("delete_resource", self.deleter.delete_resource, resource)

    def _is_tagged(self, thing: Instance | Resource) -> bool:
        return thing.tags.get(INSTALLATION_TAG, "").startswith(self.installation)


def _chosen_label(config: Config, provider: str, label: str | None) -> str | None:
    if provider not in config.providers:
        cause = f"there is no provider {quote(provider)}{suggestion(provider, config.providers)}"
    elif not (labels := config.providers[provider].labels):
        driver = config.providers[provider].driver
        if label is None and (driver.scaler or driver.uploader):
            return None
        cause = f"provider {provider} has no label to launch"
    elif label is not None and label not in labels:
        cause = f"provider {provider} has no label {quote(label)}{suggestion(label, labels)}"
    elif image := config.providers[provider].image_of(label or next(iter(labels))):
        cause = f"only a server knows which version of {image} to boot; name another label"
    else:
        return label or next(iter(labels))
    raise ConfigError(Problem(config.path, None, cause))
