"""A stand-in for a provider. It never fails, and takes its sizes and times from what is known."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from nodeyard.config.errors import ConfigError, Problem
from nodeyard.config.loading import Config
from nodeyard.engine.state import calls
from nodeyard.engine.state.policy import ProviderLabel, ProviderPolicy
from nodeyard.replay.agenda import Agenda
from nodeyard.replay.workload import Measured, Workload
from nodeyard.sdk import Estimate, Instance, Quota, State, Variant
from nodeyard.sdk.quota import ONE_INSTANCE
from nodeyard.util.text import listed
from nodeyard.util.units import format_duration

_ASSUMED_BOOT_SECONDS = 180.0
_NEVER = 1e12


class StandIn:
    """The engine does not poll it. Instead it sends a listing whenever one would show news."""

    def __init__(
        self,
        config: Config,
        name: str,
        workload: Workload,
        boot_time: float | None,
        agenda: Agenda,
        send_listing: Callable[[], None],
    ) -> None:
        self.name, self._config, self._workload = name, config.providers[name], workload
        self._boot_time, self._agenda, self._send_listing = boot_time, agenda, send_listing
        driver = self._config.driver
        try:
            self._estimate = driver.estimate(self._config.options, self._config.labels)
            if not isinstance(self._estimate, Estimate):
                raise TypeError("estimate must return an Estimate")
        except Exception as error:
            cause = (
                f"the driver of provider {name} cannot estimate: {type(error).__name__}: {error}"
            )
            raise ConfigError(Problem(config.path, None, cause)) from None
        self._poll_interval = self._config.settings.poll_interval or driver.poll_interval
        self._quota = self._make_quota()
        self._instances: dict[str, calls.ObservedResources] = {}
        self._changed: list[str] = []

    def policy(self) -> ProviderPolicy:
        config, settings = self._config, self._config.settings
        return ProviderPolicy(
            driver=settings.driver,
            priority=settings.priority,
            limits=settings.limits,
            labels={
                label: ProviderLabel(recipe="", limits=limits, price=config.prices.get(label))
                for label, limits in config.label_limits.items()
            },
            workers=settings.workers,
            launch_retries=settings.launch_retries,
            launch_timeout=settings.launch_timeout,
            delete_timeout=settings.delete_timeout,
            call_timeout=settings.call_timeout,
            poll_interval=_NEVER,
            idle_poll_interval=_NEVER,
            admins_only=config.admins_only,
        )

    def assumptions(self, labels: Sequence[str]) -> Iterator[str]:
        """Say what had to be guessed about these labels."""
        used = [label for label in labels if label in self._config.labels]
        if used and self._estimate.limits is None and self.name not in self._workload.quotas:
            yield f"the quota of {self.name} is unknown, so only the config's `limits` bind there"
        if unsized := [each for each in used if self._quota.costs[each].keys() == {"instances"}]:
            yield f"the size of {listed(unsized)} on {self.name} is unknown, so only nodes count"
        for label in used:
            yield from self._boot_remarks(label)
        is_known = self._boot_time is not None or self._estimate.boot_time is not None
        if not is_known and (
            rest := [each for each in used if not self._times(each, "boot_times")]
        ):
            assumed = format_duration(_ASSUMED_BOOT_SECONDS)
            yield f"a boot of {listed(rest)} on {self.name} is taken as {assumed}; see --boot-time"

    def _boot_remarks(self, label: str) -> Iterator[str]:
        seconds, configured = self.boot_time(label), self._estimate.boot_time
        boot = f"a boot of {label} on {self.name}"
        if seconds > self._config.settings.launch_timeout:
            yield f"{boot} takes longer than its `launch-timeout`"
        if self._boot_time is None and configured and not 0.5 < seconds / configured < 2:
            yield f"{boot} is taken from the workload, and not from the config; see --boot-time"

    def boot_time(self, label: str) -> float:
        own = self._workload.measured.get((label, self.name))
        known = (
            self._boot_time,
            _at(own.boot_times, self._agenda.now) if own else None,
            self._estimate.boot_time,
            _at(self._times(label, "boot_times"), self._agenda.now),
            _ASSUMED_BOOT_SECONDS,
        )
        return next(each for each in known if each is not None)

    def listing(self) -> calls.Observation:
        ours, changed, self._changed = dict(self._instances), self._changed, []
        return calls.Observation(
            ours=ours, changed=changed, others={}, quota=self._quota, has_resources=False
        )

    def perform(self, call: calls.AnyCall) -> object:
        match call:
            case calls.Observe():
                return self.listing()
            case calls.Launch():
                instance = Instance(
                    id=call.owner.node, state=State.STARTING, tags={"label": call.label}
                )
                self._put(instance)
                self._agenda.after(self.boot_time(call.label), partial(self._boot, instance))
                return instance
            case calls.Remove():
                for instance in call.observed.instances:
                    self._delete(instance)
                return False
        raise AssertionError(f"a replay cannot make the call {type(call).__name__}")

    def _put(self, instance: Instance) -> None:
        self._instances[instance.id] = calls.ObservedResources([instance])
        self._changed.append(instance.id)

    def _has(self, instance: Instance) -> bool:
        """Say whether the instance is still as it was."""
        observed = self._instances.get(instance.id)
        return bool(observed and observed.instances[0].state is instance.state)

    def _boot(self, instance: Instance) -> None:
        if self._has(instance):
            self._put(replace(instance, state=State.RUNNING))
            self._send_listing()

    def _delete(self, instance: Instance) -> None:
        observed = self._instances.get(instance.id)
        if observed is None or observed.instances[0].state is State.DELETING:
            return
        measured = _at(self._times(instance.tags["label"], "delete_times"), self._agenda.now)
        seconds = (self._estimate.delete_time if measured is None else measured) or 0.0
        if seconds:
            self._put(replace(instance, state=State.DELETING))
            self._agenda.after(seconds, self._send_listing)  # the last that it is billed for
            self._agenda.after(seconds + 1e-4, partial(self._vanish, instance))
        else:
            self._vanish(instance)

    def _vanish(self, instance: Instance) -> None:
        del self._instances[instance.id]
        self._changed.append(instance.id)
        # The engine frees its quota after two listings, and a real provider is polled for those.
        for _ in range(2):
            self._agenda.no_sooner(1.5 * self._poll_interval, self._send_listing)

    def _measured(self, label: str) -> Iterator[Measured]:
        """Yield what is known of the label here, and then what is known of it anywhere."""
        return filter(None, map(self._workload.measured.get, ((label, self.name), (label, None))))

    def _times(self, label: str, kind: str) -> list[tuple[float, float]]:
        return next(filter(None, (getattr(each, kind) for each in self._measured(label))), [])

    def _make_quota(self) -> Quota:
        ways = {label: self._variants(label) for label in self._config.labels}
        return Quota(
            limits=self._estimate.limits or self._workload.quotas.get(self.name, {}),
            costs={label: each[0].cost for label, each in ways.items()},
            variants={label: each for label, each in ways.items() if each[1:]},
            prices={k: each[0].price for k, each in ways.items() if each[0].price is not None},
        )

    def _variants(self, label: str) -> list[Variant]:
        """The config goes before the workload, since it may be trying out another size."""
        sizes = next(filter(None, (each.sizes for each in self._measured(label))), None)
        prices = next(filter(None, (each.prices for each in self._measured(label))), None)
        price = sum(p * time for p, time in prices.items()) / prices.total() if prices else None
        cost = dict(sizes.most_common(1)[0][0]) if sizes else {}
        return [
            replace(
                each,
                cost={**ONE_INSTANCE, **each.cost},
                price=price if each.price is None else each.price,
            )
            for each in self._estimate.variants.get(label) or [Variant(name=label, cost=cost)]
        ]


def _at(measured: list[tuple[float, float]], time: float) -> float | None:
    """Return the duration that was measured nearest to `time`."""
    after = bisect.bisect_left(measured, time, key=lambda pair: pair[0])
    around = measured[max(after - 1, 0) : after + 1]
    return min(around, key=lambda pair: abs(pair[0] - time))[1] if around else None
