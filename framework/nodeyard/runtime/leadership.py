"""A replica's turns at leading: stand by, lead until that is lost, stand by again."""

import asyncio
from collections.abc import Callable
from contextlib import closing

from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import Config, load_config
from nodeyard.runtime.assembly import Assembler
from nodeyard.runtime.coordinator import Coordinator, needs_restart
from nodeyard.runtime.logs import log
from nodeyard.runtime.service import Service
from nodeyard.store.base import Store, StoreBusy, StoreError
from nodeyard.store.gateway import Unreachable
from nodeyard.store.opening import open_store

_LOOK_SECONDS = 0.25


class Replica:
    def __init__(self, config: Config, assembler: Assembler) -> None:
        self._config, self._assembler = config, assembler
        self._service: Service | None = None
        self._said = ""

    @property
    def leads(self) -> bool:
        return self._service is not None and self._service.coordinator.leads

    async def run(self, on_leading: Callable[[Service], None]) -> None:
        """Go on until cancelled. Raises if the store or the config is refused."""
        while True:
            try:
                with closing(await asyncio.to_thread(open_store, self._config.settings)) as store:
                    await self._lead(store, on_leading)
            except (StoreBusy, Unreachable) as error:
                # The cause of an outage differs from member to member, so it is told once.
                if (news := str(error).partition(": ")[0]) != self._said:
                    self._said = news
                    log.warning("standing by: %s", error)
            await asyncio.sleep(_LOOK_SECONDS)

    async def reload(self) -> None:
        if self._service:
            await self._service.reload()
            return
        try:
            config = await asyncio.to_thread(load_config, self._config.path)
        except ConfigError as error:
            log.error("the config was not reloaded: %s", error)
            return
        if key := needs_restart(self._config, config):
            log.error("the config was not reloaded: changing %s needs a restart", key)
            return
        self._config = config
        log.info("the config was reloaded")

    async def _lead(self, store: Store, on_leading: Callable[[Service], None]) -> None:
        try:
            coordinator = Coordinator(self._config, store, self._assembler)
        except StoreError:
            if store.leads:
                raise
            return
        with closing(Service(coordinator)) as service:
            try:
                on_leading(service)
                self._service, self._said = service, ""
                log.info("this server leads")
                while store.leads:
                    await asyncio.sleep(_LOOK_SECONDS)
                log.warning("this server no longer leads")
            finally:
                self._service, self._config = None, coordinator.config
                service.begin_stopping()
