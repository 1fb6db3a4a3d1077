"""A provider under test, and a note of all that the cases have made there."""

import itertools
import logging
import shutil
import threading
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Self, TypeVar

from nodeyard.config.errors import ConfigError, Problem
from nodeyard.config.loading import Config
from nodeyard.runtime.assembly import Assembler
from nodeyard.runtime.backend import Backend
from nodeyard.runtime.coordinator import random_nonce
from nodeyard.runtime.logs import start_logging
from nodeyard.runtime.policies import provider_policy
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
from nodeyard.testing.conformance import calling
from nodeyard.testing.conformance.placing import Placer
from nodeyard.testing.conformance.verdicts import Breach, Skipped, require
from nodeyard.text import listed, quote, suggestion
from nodeyard.units import format_duration

T = TypeVar("T")
U = TypeVar("U")
Listed = Callable[[], dict[str, Instance]]

# For an instance that a faulty driver lists only late, such as once it runs.
_LATECOMER_SECONDS = 60.0


class Bench:
    """It works as an installation of its own, so to any real one its instances are foreign."""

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
        self.assembler = Assembler(self.clock, lasting=False)
        self._directory = configs.temporary_directory()
        settings = config.settings.model_copy(update={"clusters": {}, "images": {}})
        only = replace(config, settings=settings, providers={provider: config.providers[provider]})
        self.config = configs.isolated(only, self._directory)
        self.most_instances = instances
        self._serials = itertools.count(1)
        self.unseen: set[str] = set()
        """The ids that launches returned, and that no listing has shown with the bench's tags."""
        self._uncertain = False
        self._settled = self.clock.monotonic()
        """From when listings must show all that was launched."""
        self.halted: str | None = None
        """Why no more is to be launched."""
        self.proven_clean = True
        try:
            self.backend = self.new_backend()
        except ConfigError:
            shutil.rmtree(self._directory)
            raise
        self.policy = provider_policy(self.backend, self.backend.config)
        self.driver, self.launcher = self.backend.driver, self.backend.launcher
        self.deleter, self.quota = self.backend.deleter, self.backend.quota
        self.inventory = self.backend.inventory
        """None if it is off."""
        self._placer: Placer | None = None

    @property
    def label(self) -> str:
        if self.chosen_label is None:
            raise Skipped("the provider has no label to launch")
        return self.chosen_label

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Clean up after an interruption. The driver's files stay if anything may be left."""
        try:
            if not self.proven_clean:
                with suppress(Breach, DriverError):
                    self.tidy()
        finally:
            with suppress(Breach, DriverError):
                self.call("close", self.driver.close)
        if self.proven_clean and not self.unseen:
            shutil.rmtree(self._directory, ignore_errors=True)

    def take_over_logging(self) -> None:
        start_logging(logging.WARNING, self.assembler.redact)

    def new_backend(self) -> Backend:
        """Make the driver anew, as a restart of the server would."""
        backend = self.assembler.assemble(self.config, {}).backends[self.provider]
        backend.put_in_force(backend.config)
        return backend

    # Calls

    def call(self, what: str, work: Callable[[], T], seconds: float | None = None) -> T:
        return calling.call(self.driver, what, work, seconds)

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
        """List the instances, as the bench or another installation sees them."""
        observe = partial(self.launcher.observe, installation or self.installation)
        return self.call("list_instances", observe)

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
        """Return the side resources that carry the bench's tags."""
        return [resource for resource in self.all_resources() if self._is_tagged(resource)]

    def hosts(self, installation: str | None = None) -> list[Host]:
        """List the hosts, as the bench or another installation sees them."""
        assert self.inventory
        seen = self.observe(installation)
        return self.call("list_hosts", partial(self.inventory.hosts, seen))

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
        # A case that goes past the room wants to see the refusal.
        if (booking := self.placer().book() or self.placer().overbook()) is None:
            raise Skipped(f"no host has room for {self.label}")
        return replace(spec, host=booking.host, allocation=booking.allocation)

    def placer(self) -> Placer:
        """Return what is booked since the last `tidy`."""
        assert self.inventory
        if self._placer is None:
            demand = self.call("demand", self.inventory.demands)[self.label]

            def look() -> bool:
                self._placer = Placer(self.hosts(), self.label, demand)
                return self._placer.room(1) > 0

            # What the last case deleted may still be in a host's usage.
            self.poll(look, self.policy.listing_lag)
        assert self._placer
        return self._placer

    @cached_property
    def zones(self) -> tuple[str, ...]:
        return self.call("zones", self.backend.zones)

    def prepare(self, spec: LaunchSpec) -> None:
        self.proven_clean = False
        self.until(
            lambda: self.call("prepare", partial(self.launcher.prepare, spec)),
            self.policy.launch_timeout,
            "prepare did not return True",
        )

    def launch(self, spec: LaunchSpec) -> str:
        """Prepare and launch. Return the instance's id."""
        self.prepare(spec)
        try:
            result = self.call("launch", partial(self.launcher.launch, spec))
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
        """Note a launch, whose id is None if its outcome is unknown."""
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
        """Return those that a listing leaves out or shows deleting, and the lag cannot excuse."""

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
            self.call("delete", partial(self.deleter.delete, instance))

    # Waiting

    def until(self, look: Callable[[], T | None], seconds: float, failure: str) -> T:
        if found := self.poll(look, seconds):
            return found
        raise Breach(f"{failure} within {format_duration(seconds)}")

    def poll(self, look: Callable[[], T | None], seconds: float) -> T | None:
        """Return the first true thing that `look` does. The last look begins after `seconds`."""
        began = self.clock.monotonic()
        while True:
            waited = self.clock.monotonic() - began
            if (found := look()) or waited >= seconds:
                return found
            self.clock.sleep(max(self.policy.poll_interval, min(waited / 10, 10)))

    def listed(self, instance_id: str) -> Instance:
        lag = self.policy.listing_lag
        if instance := self.poll(lambda: self.listing().get(instance_id), lag):
            # Cases delete what this returns, so the driver's word for it is not enough.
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
        """Return all that the bench has made and that the provider still lists."""
        found = self.listing().values()
        instances = [each for each in found if self._is_tagged(each)]
        return [*instances, *self.resources()]

    def tidy(self) -> None:
        """Delete all that the bench has made, until two listings show none of it."""
        self._placer = None
        if self.proven_clean:
            return
        if self._uncertain:
            self.settle()
        self.poll(
            lambda: self.unseen <= self.listing().keys(),
            self.policy.listing_lag + _LATECOMER_SECONDS,
        )
        clean_looks, left = 0, list[Instance | Resource]()

        def look() -> bool:
            nonlocal clean_looks, left
            left = self.leftovers()
            clean_looks = 0 if left else clean_looks + 1
            self._delete_all(left)
            return clean_looks >= 2

        patience = self.policy.delete_timeout + self.policy.listing_lag
        if not self.poll(look, patience):
            raise Breach(
                f"{listed(each.id for each in left) or 'something'} is still listed after deletes "
                f"for {format_duration(patience)}: make the driver delete it, and leave it out of "
                f"listings once it has gone; `nodeyard provider purge` can then remove what "
                f"installation {self.installation} left"
            )
        self._uncertain, self.proven_clean = False, True

    def _delete_all(self, things: list[Instance | Resource]) -> None:
        instances = [each for each in things if isinstance(each, Instance)]
        order = self.deleter.resource_order
        # Errors are the cases' business. Here it only matters whether the things go.
        for instance in instances:
            with suppress(DriverError):
                self.delete(instance)
        resources = [] if instances else [each for each in things if isinstance(each, Resource)]
        for resource in sorted(resources, key=lambda each: [*order, each.kind].index(each.kind)):
            with suppress(DriverError):
                self.call("delete_resource", partial(self.deleter.delete_resource, resource))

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
