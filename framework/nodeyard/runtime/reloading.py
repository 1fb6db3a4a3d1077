"""Reading the config file again, and saying what that changes."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from nodeyard.config import changes
from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import load_config
from nodeyard.engine.explain import config_effects
from nodeyard.engine.state import State
from nodeyard.engine.state.errors import Refused
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.runtime.drivers.adapter import DriverAdapter
from nodeyard.runtime.drivers.factory import Setup
from nodeyard.runtime.logs import log, use_format
from nodeyard.runtime.loop import EngineLoop
from nodeyard.util.text import listed, shorten

_VALUE_LENGTH = 200


@dataclass(frozen=True, slots=True)
class Report:
    path: str
    changes: list[changes.Change]
    effects: list[str]
    warnings: list[str]


class Reloader:
    def __init__(self, engine: EngineLoop) -> None:
        self.after_reload: list[Callable[[], None]] = []
        self._engine, self._coordinator = engine, engine.coordinator
        self._lock = asyncio.Lock()

    async def reload(self, *, dry_run: bool = False) -> Report:
        """Apply the config file, or raise Refused. The last good config then stays in force."""
        engine, setup = self._engine, None
        async with self._lock:
            try:
                setup = await engine.in_thread(
                    partial(self._load, dict(self._coordinator.adapters))
                )
                if dry_run:
                    return self._report(setup, engine.state)
                report = await engine.command(partial(self._apply, setup))
            except (ConfigError, Refused) as error:
                if isinstance(error, Refused) and error.code in ("store-copy", "unauthorized"):
                    raise
                cause = str(error).replace("\n", "; ")
                if dry_run:
                    raise Refused("bad-config", f"a reload would be refused: {cause}") from None
                message = (
                    f"the config was not reloaded, and the last good one stays in force: {cause}"
                )
                await engine.command(partial(_raise_alarm, message))
                raise Refused("bad-config", message) from None
            finally:
                if setup:
                    self._coordinator.close_unused(setup)
        use_format(setup.config.settings.log_format)
        for callback in self.after_reload:
            callback()
        return report

    async def reload_and_log(self) -> None:
        """Reload for a signal, which has nobody to answer."""
        try:
            await self.reload()
        except (Unavailable, Refused) as error:
            if getattr(error, "code", None) != "bad-config":  # which its alarm has logged
                log.error("the config was not reloaded: %s", error)

    def _load(self, present: dict[str, DriverAdapter]) -> Setup:
        return self._coordinator.factory.build(load_config(self._coordinator.config.path), present)

    def _report(self, setup: Setup, state: State) -> Report:
        self._coordinator.check(setup)

        def shown(value: str | None) -> str | None:
            return value and shorten(self._coordinator.factory.redact(value), _VALUE_LENGTH)

        found = changes.between(self._coordinator.config, setup.config)
        return Report(
            path=str(setup.config.path.absolute()),
            changes=[replace(each, old=shown(each.old), new=shown(each.new)) for each in found],
            effects=config_effects.describe(state, setup.policy),
            warnings=list(map(str, setup.config.warnings)),
        )

    def _apply(self, setup: Setup, state: State) -> Report:
        report = self._report(setup, state)
        self._coordinator.reconfigure(setup)
        state.journal.alarm("bad-config", "", None)
        keys = listed(f"{each.action} {each.key}" for each in report.changes) or "nothing changed"
        state.journal.note("config.reloaded", "; ".join([f"done: {keys}", *report.warnings]))
        return report


def _raise_alarm(message: str, state: State) -> None:
    state.journal.rearm("bad-config", "")  # so that each failed reload is logged
    state.journal.alarm("bad-config", "", message)
