"""From a config to drivers that are ready to be put in force."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nodeyard.config.errors import ConfigError, Problem
from nodeyard.config.loading import Config
from nodeyard.engine.policy import (
    Policy,
    ProviderPolicy,
)
from nodeyard.runtime.backend import Backend
from nodeyard.runtime.policies import provider_policy, whole_policy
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
        policy = whole_policy(config.settings, providers, lasting=self._lasting)
        return Setup(config, backends, policy)

    def _backend(
        self, config: Config, name: str, backend: Backend | None
    ) -> tuple[Backend, ProviderPolicy]:
        provider, state_dir = config.providers[name], config.settings.state_dir
        if not (backend and backend.serves(provider)):
            backend = Backend(provider, self._context(config, name), state_dir, self.redact)
        return backend, provider_policy(backend, provider)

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
