"""Creates the drivers and the engine's policy from a config."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nodeyard.config.errors import ConfigError, Problem
from nodeyard.config.loading import Config
from nodeyard.engine.state.policy import Policy, ProviderPolicy
from nodeyard.runtime.drivers.adapter import DriverAdapter
from nodeyard.runtime.drivers.policies import engine_policy, provider_policy
from nodeyard.runtime.redaction import Redactor
from nodeyard.runtime.thread_pool import within
from nodeyard.sdk import Clock, Context
from nodeyard.sdk.cache import Spawn, spawn_thread

_CONSTRUCTOR_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class Setup:
    config: Config
    adapters: dict[str, DriverAdapter]
    policy: Policy


class DriverFactory:
    def __init__(
        self, clock: Clock, *, permanent: bool = True, spawn: Spawn = spawn_thread
    ) -> None:
        self.clock = clock
        self.spawn = spawn
        self.redact = Redactor()
        self._permanent = permanent
        self._contexts: dict[tuple[str, Path], Context] = {}

    def build(self, config: Config, present: Mapping[str, DriverAdapter]) -> Setup:
        """Create the drivers, reusing those in `present` that are unchanged. Raises ConfigError.

        It runs driver code but changes nothing that is in use, so any thread may call it.
        """
        self.redact.learn(config.secrets)
        adapters, providers = {}, {}
        for name, provider in config.providers.items():
            make = partial(self._build_provider, config, name, present.get(name))
            try:
                adapters[name], providers[name] = within(_CONSTRUCTOR_SECONDS, make)
            except (Exception, SystemExit) as error:
                driver = f"the driver '{provider.settings.driver}' of provider {name}"
                cause = self.redact(f"{driver} cannot be set up: {type(error).__name__}: {error}")
                raise ConfigError(Problem(config.path, None, cause)) from None
        policy = engine_policy(config.settings, providers, permanent=self._permanent)
        return Setup(config, adapters, policy)

    def _build_provider(
        self, config: Config, name: str, adapter: DriverAdapter | None
    ) -> tuple[DriverAdapter, ProviderPolicy]:
        provider, state_dir = config.providers[name], config.settings.state_dir
        if not (adapter and adapter.matches(provider)):
            adapter = DriverAdapter(provider, self._context(config, name), state_dir, self.redact)
        return adapter, provider_policy(adapter, provider)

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
