"""From a config to drivers, and the policy that the engine gets."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nodeyard.config.errors import ConfigError, Problem
from nodeyard.config.loading import Config
from nodeyard.config.settings import TenantSettings
from nodeyard.engine.policy import (
    ClusterPolicy,
    ImagePolicy,
    Policy,
    ProviderPolicy,
    TenantPolicy,
    WarmPool,
)
from nodeyard.runtime.backend import Backend
from nodeyard.runtime.redaction import Redactor
from nodeyard.runtime.workers import within
from nodeyard.sdk import Clock, Context
from nodeyard.sdk.cache import Spawn, spawn_thread

_CONSTRUCTOR_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class Setup:
    config: Config
    backends: dict[str, Backend]
    policy: Policy


class Assembler:
    def __init__(self, clock: Clock, *, lasting: bool = True, spawn: Spawn = spawn_thread) -> None:
        self.clock = clock
        self.spawn = spawn
        self.redact = Redactor()
        self._lasting = lasting
        self._contexts: dict[tuple[str, Path], Context] = {}

    def assemble(self, config: Config, present: Mapping[str, Backend]) -> Setup:
        """Make the drivers, or keep those `present` that still serve. Raises ConfigError.

        It runs drivers' code and changes nothing that is in force, so it is for any thread.
        """
        self.redact.learn(config.secrets)
        backends, providers = {}, {}
        for name, provider in config.providers.items():
            make = partial(self._backend, config, name, present.get(name))
            try:
                backends[name], providers[name] = within(_CONSTRUCTOR_SECONDS, make)
            except (Exception, SystemExit) as error:
                driver = f"the driver '{provider.settings.driver}' of provider {name}"
                cause = self.redact(f"{driver} cannot be set up: {type(error).__name__}: {error}")
                raise ConfigError(Problem(config.path, None, cause)) from None
        pools = {label: WarmPool() for policy in providers.values() for label in policy.labels}
        if self._lasting:
            for label, pool in config.settings.labels.items():
                pools[label] = WarmPool(min_ready=pool.min_ready, max_ready_age=pool.max_ready_age)
        leases = config.settings.leases
        policy = Policy(
            pools=pools,
            providers=providers,
            ttl=leases.ttl,
            queue_timeout=leases.queue_timeout,
            clusters={
                name: ClusterPolicy(**dict(each)) for name, each in config.settings.clusters.items()
            },
            images={
                name: ImagePolicy(**dict(each)) for name, each in config.settings.images.items()
            },
            lasting=self._lasting,
            tenants={name: _tenant(each) for name, each in config.settings.tenants.items()},
        )
        return Setup(config, backends, policy)

    def _backend(
        self, config: Config, name: str, backend: Backend | None
    ) -> tuple[Backend, ProviderPolicy]:
        provider, state_dir = config.providers[name], config.settings.state_dir
        if not (backend and backend.serves(provider)):
            backend = Backend(provider, self._context(config, name), state_dir, self.redact)
        return backend, backend.policy(provider)

    def _context(self, config: Config, name: str) -> Context:
        state_dir = config.settings.state_dir / "drivers" / config.providers[name].settings.driver
        fresh = Context(
            provider=name,
            state_dir=state_dir,
            clock=self.clock,
            spawn=self.spawn,
            conceal=lambda secret: self.redact.learn([secret]),
        )
        return self._contexts.setdefault((name, state_dir), fresh)


def _tenant(settings: TenantSettings) -> TenantPolicy:
    # A stack never expires, so it would be a way round the longest lease.
    stacks = settings.longest_lease is None if settings.stacks is None else settings.stacks
    return TenantPolicy(**dict(settings.model_copy(update={"stacks": stacks})))
