"""The server's access to one runner pool: its state in the engine, and its forge."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from nodeyard.config.runners import RunnerSettings
from nodeyard.engine.state import State
from nodeyard.engine.state.errors import find
from nodeyard.engine.state.runners import RunnerPool
from nodeyard.forges.base import Forge, NeedsOperator
from nodeyard.forges.plugins import load_forge
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.runtime.logs import log
from nodeyard.runtime.loop import EngineLoop
from nodeyard.sdk import DriverError

P = ParamSpec("P")
T = TypeVar("T")


class Link:
    def __init__(self, engine: EngineLoop, pool_id: str) -> None:
        self.engine, self.id = engine, pool_id
        self.settings: RunnerSettings | None = None
        self.current: Forge | None = None
        """It outlasts the pool's removal from the config, so that the pool can be cleaned up."""

    @property
    def pool(self) -> RunnerPool:
        """Raises Unavailable while this server must not act, and Refused if the pool is gone."""
        coordinator = self.engine.coordinator
        if self.engine.stopping or coordinator.is_copy or not coordinator.leads:
            raise Unavailable("this server is stopping, or no longer leads")
        return self._find(self.engine.state)

    def forge(self) -> Forge:
        """Return the forge for the latest settings, which may have a new token."""
        pool, config = self.pool, self.engine.coordinator.config
        wanted = config.settings.runners.get(pool.name)
        if wanted and wanted.pool_id(pool.name) == self.id:
            if not (self.settings and self.settings.has_same_forge(wanted)):
                memo = self.current.memo if self.current else pool.record.memo
                installation = self.engine.state.installation
                self.current = load_forge(wanted.forge)(pool.name, wanted, installation, memo)
            self.settings = wanted
        if self.current is None:
            raise NeedsOperator(
                f"it is not in the config, so the server cannot remove what it has on "
                f"{pool.record.url}; put the pool back in the config and reload, and then remove "
                "it and reload again"
            )
        return self.current

    async def call(self, work: Callable[[Forge], T]) -> T:
        """Call the forge on a thread. Raises DriverError for any failure of the forge."""
        forge = self.forge()
        try:
            return await self.engine.in_thread(lambda: work(forge))
        except DriverError as error:
            error.args = (self.engine.coordinator.factory.redact(str(error)),)
            raise
        except Exception as error:
            # Its message could quote a reply, and so a credential.
            message = f"the forge's plugin failed with {type(error).__name__}"
            log.error("runner pool %s: %s", self.id, message)
            raise DriverError(message) from None

    async def change(
        self,
        change: Callable[Concatenate[State, RunnerPool, P], T],
        *args: P.args,
        **named: P.kwargs,
    ) -> T:
        return await self.engine.own_command(
            lambda state: change(state, self._find(state), *args, **named)
        )

    def _find(self, state: State) -> RunnerPool:
        return find("runner pool", self.id, state.runners.pools, suggest=False)
