"""Wraps one provider's driver, and translates the engine's calls into driver methods."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nodeyard.config.loading import ProviderConfig
from nodeyard.engine.state import calls
from nodeyard.runtime.drivers import cluster_calls, host_calls, image_calls, readiness
from nodeyard.runtime.drivers.console_logs import Consoles
from nodeyard.runtime.drivers.listing_diff import sort_by_owner
from nodeyard.runtime.drivers.sanitizer import Sanitizer, is_name
from nodeyard.runtime.images.files import ImageFiles
from nodeyard.sdk import (
    Command,
    Context,
    Credential,
    DriverError,
    HostGroup,
    Instance,
    LaunchSpec,
    Listing,
    Notice,
    Owner,
    Process,
    Quota,
    RateLimited,
    Rejected,
    Resource,
    Unsupported,
    WindowSize,
)
from nodeyard.sdk.capability import checked_listing
from nodeyard.sdk.ownership import LABEL_TAG, NODE_TAG
from nodeyard.sdk.quota import ONE_INSTANCE
from nodeyard.util import limits
from nodeyard.util.text import quote

_MAX_ALARMS = 20
_CONSOLE_SECONDS = 15.0

_revisions = itertools.count(1)


class DriverAdapter:
    def __init__(
        self,
        config: ProviderConfig,
        context: Context,
        state_dir: Path,
        redact: Callable[[str], str],
    ) -> None:
        self.config = config
        self.context = context
        self.driver = config.driver(config.options, config.labels, context)
        self.launcher = self.driver.launcher(self.driver)
        self.deleter = self.driver.deleter(self.driver)
        self.quota = self.driver.quota(self.driver) if self.driver.quota else None
        self.scaler = self.driver.scaler(self.driver) if self.driver.scaler else None
        self.uploader = self.driver.uploader(self.driver) if self.driver.uploader else None
        inventory = self.driver.inventory(self.driver) if self.driver.inventory else None
        self.inventory = inventory if inventory and inventory.enabled() else None
        self._consoles, self._files = Consoles(state_dir), ImageFiles(state_dir)
        self.sanitizer = Sanitizer(redact)
        self.revision = next(_revisions)

    def matches(self, config: ProviderConfig) -> bool:
        """Say whether `config` gives the driver the same options, so that it can be kept."""
        old, new = self.config, config
        return (old.driver, old.options, old.labels) == (new.driver, new.options, new.labels)

    def apply_config(self, config: ProviderConfig) -> None:
        self.config = config
        self.context.limiter.rate = config.settings.rate
        self.context.call_timeout = config.settings.call_timeout
        self.context.images = config.images

    def perform(self, call: calls.AnyCall) -> Any:
        """Make the call, blocking. Return its result, or the DriverError that it ended in."""
        try:
            self.context.limiter.check_pause()
        except RateLimited as pause:
            return calls.NotStarted(str(pause), retry_after=pause.retry_after)
        try:
            with self.driver.call(call.seconds):
                return self._perform(call)
        except DriverError as error:
            return self.sanitizer.error(error)
        except (Exception, SystemExit) as error:  # from the driver's own `classify`, say
            return self.sanitizer.error(DriverError(f"{type(error).__name__}: {error}"))

    def execute(self, instance: Instance, command: Command) -> Process:
        return self._process_from("execute", instance, command)

    def open_terminal(self, instance: Instance, command: Command, size: WindowSize) -> Process:
        return self._process_from("open_terminal", instance, command, size)

    def connect(self, instance: Instance, port: int) -> Process:
        return self._process_from("connect", instance, port)

    def connect_to_sshd(self, instance: Instance) -> Process:
        if instance.connection is None or instance.connection.type != "ssh":
            raise Unsupported(f"the nodes of provider {self.context.provider} have no SSH")
        with self._holder_call():
            return self.launcher.ssh(instance).connect_to_sshd(self.context.remaining())

    def spool_directories(self, instance: Instance) -> list[str]:
        with self._holder_call():
            paths = self.launcher.spool_directories(instance)
            if isinstance(paths, str) or not all(map(is_name, paths)):
                raise TypeError(f"spool_directories must return paths, not {quote(paths)}")
            return list(paths)

    def _process_from(self, method: str, *arguments: object) -> Process:
        with self._holder_call():
            process = getattr(self.launcher, method)(*arguments)
            if not isinstance(process, Process):
                raise TypeError(f"{method} must return a Process, not {quote(process)}")
            return process

    def grant(self, instance: Instance, ssh_keys: Sequence[str]) -> None:
        with self._holder_call():
            self.launcher.grant(instance, ssh_keys)

    def zones(self) -> tuple[str, ...]:
        zones = self.launcher.zones()
        names = list(itertools.islice(zones, limits.ZONES + 1))
        if isinstance(zones, str) or len(names) > limits.ZONES or not all(map(is_name, names)):
            raise TypeError(f"zones must return up to {limits.ZONES:,} names, not {quote(zones)}")
        return tuple(dict.fromkeys(names))

    def console(self, instance: Instance) -> str:
        with self._holder_call():
            text = self.launcher.console(instance)
            if not isinstance(text, str):
                raise TypeError(f"console must return text, not a {type(text).__name__}")
            text = self.sanitizer.redact(text).encode(errors="replace").decode()
            return text[-limits.CONSOLE_LENGTH :]

    def credential(self, instance: Instance, lifetime: float) -> Credential:
        with self._holder_call():
            made = self.launcher.credential(instance, lifetime)
            if not isinstance(made, Credential):
                raise TypeError(f"credential must return a Credential, not a {type(made).__name__}")
            return made

    @contextmanager
    def _holder_call(self) -> Iterator[None]:
        """Like `driver.call`, but ignore rate-limit pauses, so holders can reach their nodes."""
        try:
            with self.context.deadline(self.context.call_timeout):
                yield
        except Exception as error:
            typed = error if isinstance(error, DriverError) else self.driver.classify(error)
            raise self.sanitizer.error(typed) from None

    def _perform(self, call: calls.AnyCall) -> Any:
        match call:
            case calls.Observe():
                return self._observe(call)
            case calls.Remove():
                kept = call.keep_console and self._keep_console(call)
                self.deleter.remove(call.owner, call.observed.instances, call.observed.resources)
                return kept
            case calls.Prepare():
                return bool(self.launcher.prepare(self._spec(call)))
            case calls.Launch():
                return self._launch(call)
            case calls.Check():
                return self._check(call)
            case calls.Probe():
                return bool(self.launcher.probe(call.instance))
            case calls.Grant():
                if self.launcher.wants_holder:
                    self.launcher.assign(call.instance, call.holder)
                if call.ssh_keys:
                    self.launcher.grant(call.instance, call.ssh_keys)
            case calls.Migrate() if self.inventory:
                self.inventory.migrate(self._spec(call), call.instance)
            case calls.SyncCluster() if self.scaler:
                return cluster_calls.sync(self.scaler, call, self.sanitizer)
            case calls.SendImage() if self.uploader:
                return image_calls.send(self.uploader, self._files, call)
            case calls.CleanUpImages() if self.uploader:
                return image_calls.clean_up(self.uploader, call, self.sanitizer)
            case calls.CheckImage():
                return image_calls.check(self.launcher, call, self.sanitizer)
        return None

    def _check(self, call: calls.Check) -> bool:
        if not self.launcher.finish(self._spec(call), call.instance):
            return False
        return not call.probe or readiness.check(
            self.launcher,
            call.instance,
            self.sanitizer,
            probe=self.config.settings.ready_check != "none",
            command=self.config.ready_commands.get(call.label),
        )

    def _keep_console(self, call: calls.Remove) -> bool:
        """Save the console log, if any. A failure here must not block the delete."""
        node = call.owner.node
        try:
            if self._consoles.read(node):
                return True
            with self.context.deadline(min(_CONSOLE_SECONDS, self.context.call_timeout / 3)):
                text = self.console(call.observed.instances[0])
            if text:
                self._consoles.keep(node, text)
            return bool(text)
        except Unsupported:
            return False
        except (DriverError, OSError) as error:
            self.context.log.info("no console log of %s was kept: %s", node, error)
            return False

    def _spec(self, call: calls.NodeCall[Any]) -> LaunchSpec:
        if call.label not in self.config.labels:
            raise Rejected(f"the label {call.label} is no longer in the config")
        group = None
        if call.group:
            tags = dataclasses.replace(call.owner, node=call.group.id).tags()
            group = HostGroup(name=_name(call.group.id), tags=tags, type=call.group.type)
        return LaunchSpec(
            name=_name(call.owner.node),
            tags=call.owner.tags() | {LABEL_TAG: call.label},
            label=call.label,
            options=self.config.labels[call.label],
            zone=call.zone,
            image_id=call.image_id,
            host=call.booking.host if call.booking else None,
            allocation=copy.deepcopy(call.booking.allocation) if call.booking else {},
            group=group,
            variant=call.variant,
        )

    def _launch(self, call: calls.Launch) -> str | Instance:
        result = self.launcher.launch(self._spec(call))
        if isinstance(result, Instance):
            # If the instance lacks the node's tags, keep only its id until a listing confirms it.
            return self._sanitized(result) if Owner.of(result.tags) == call.owner else result.id
        if not is_name(result):
            raise TypeError(f"launch must return an id or an Instance, not {quote(result)}")
        return result

    def _observe(self, call: calls.Observe) -> calls.Observation:
        listing = self.launcher.observe(call.installation)
        quota = self._read_quota(call, listing)
        seen = calls.Observation(ours={}, changed=[], others={}, quota=quota, has_resources=False)
        alarms = itertools.islice(self.driver.alarms(), _MAX_ALARMS)
        seen.alarms = tuple(self.sanitizer.text(str(alarm)) for alarm in alarms)
        seen.zones, seen.identity = self.zones(), self.sanitizer.text(self.driver.identity())
        if self.inventory:
            seen.inventory = host_calls.read_inventory(
                self.inventory, listing, call.orphans, self.sanitizer
            )
        resources: list[Resource] = []
        if call.with_resources:
            try:
                with self.driver.call():
                    resources = list(checked_listing(self.deleter.list_resources(), Resource))
                seen.has_resources = True
            except DriverError as error:
                seen.resources_error = self.sanitizer.error(error)
        instances = map(self._sanitized, itertools.chain(listing.ours, listing.foreign))
        sort_by_owner(seen, call, instances, resources)
        seen.notices = self._read_notices()
        if seen.notices:
            concerned = (each for each in listing.ours if each.id in seen.notices)
            seen.changed += (each.tags[NODE_TAG] for each in concerned)
        return seen

    def _read_notices(self) -> dict[str, Notice] | None:
        """A listing is still of use without its notices."""
        try:
            with self.driver.call():
                return {
                    each.instance_id: dataclasses.replace(
                        each, reason=self.sanitizer.text(each.reason)
                    )
                    for each in checked_listing(self.launcher.list_notices(), Notice)
                }
        except RateLimited:
            return None
        except DriverError as error:
            self.context.log.warning("notices cannot be listed: %s", self.sanitizer.error(error))
            return None

    def _read_quota(self, call: calls.Observe, listing: Listing) -> Quota | DriverError:
        if self.quota is None:
            return Quota(costs=dict.fromkeys(self.config.labels, ONE_INSTANCE))
        if call.refresh_quota:
            self.quota.invalidate()
        try:
            quota = self.quota.snapshot(listing)
        except DriverError as error:
            return self.sanitizer.error(error)
        unpriced = {label: self.sanitizer.text(cause) for label, cause in quota.unpriced.items()}
        stale = quota.stale and self.sanitizer.text(quota.stale)
        return dataclasses.replace(quota, unpriced=unpriced, stale=stale)

    def _sanitized(self, instance: Instance) -> Instance:
        if instance.error is None:
            return instance
        return dataclasses.replace(instance, error=self.sanitizer.error(instance.error))


def _name(owner_id: str) -> str:
    return f"nodeyard-{owner_id.removeprefix('n-')}"
