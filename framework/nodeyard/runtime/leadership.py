"""Leader election: a replica stands by, leads until it loses the lock, and stands by again."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import Config, load_config
from nodeyard.runtime.coordinator import Coordinator, needs_restart
from nodeyard.runtime.drivers.factory import DriverFactory
from nodeyard.runtime.logs import log, use_format
from nodeyard.runtime.loop import EngineLoop
from nodeyard.runtime.reloading import Reloader
from nodeyard.store.base import Leader, Store, StoreBusy, StoreError, StoreMissing
from nodeyard.store.etcd import EtcdStore, HasLeader, share_token
from nodeyard.store.factory import access_of
from nodeyard.store.gateway import Gateway, Unreachable
from nodeyard.util import state_files

_POLL_SECONDS = 0.25
# A commit blocks the event loop, so an unresponsive etcd member must time out quickly.
_MEMBER_TIMEOUT = 3.0

_OnLeading = Callable[[EngineLoop, Reloader], None]


class Replica:
    def __init__(self, config: Config, factory: DriverFactory, token: str, *, given: bool) -> None:
        """Unless the operator has `given` the admin `token`, the replicas' shared one is used."""
        self.token = token
        self.leader: Leader | None = None
        """The other process that led at the last look, if there was one."""
        self._config, self._factory = config, factory
        self._shares_token = not given
        # Reused across elections, since logging in is slow and it remembers a working member.
        self._gateway = Gateway(config.settings.store, access_of(config.settings), _MEMBER_TIMEOUT)
        self._engine: EngineLoop | None = None
        self._last_warning = ""
        self._store_existed = False
        """Once set, a deleted store is not recreated, because all of its nodes would leak."""

    @property
    def leads(self) -> bool:
        return self._engine is not None and self._engine.coordinator.leads

    async def run(self, url: str, on_leading: _OnLeading) -> None:
        """Run until cancelled. Raises if the store or the config is invalid."""
        while True:
            try:
                with closing(await self._campaign(url)) as store:
                    self.leader = None
                    await self._lead(store, on_leading)
            except (StoreBusy, StoreMissing, Unreachable) as error:
                self.leader = error.leader if isinstance(error, HasLeader) else None
                # Each etcd member gives a different cause, so ignore that and log an outage once.
                if (summary := str(error).partition(": ")[0]) != self._last_warning:
                    self._last_warning = summary
                    log.warning("standing by: %s", error)
            await asyncio.sleep(_POLL_SECONDS)

    def close(self) -> None:
        self._gateway.close()

    async def reload(self) -> None:
        if self._engine:
            await self._reloader.reload_and_log()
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
        use_format(config.settings.log_format)
        log.info("the config was reloaded")

    async def _campaign(self, url: str) -> Store:
        attempt = asyncio.create_task(asyncio.to_thread(self._open, url))
        try:
            return await asyncio.shield(attempt)
        except asyncio.CancelledError:
            with suppress(StoreError):  # if the attempt still wins, release the lock at once
                (await attempt).close()
            raise

    def _open(self, url: str) -> Store:
        with ExitStack() as on_error:
            try:
                store = EtcdStore(self._gateway, url, create=not self._store_existed)
                on_error.enter_context(closing(store))
            except StoreBusy:
                self._sync_token()
                raise
            self._sync_token()
            on_error.pop_all()
        return store

    def _sync_token(self) -> None:
        """Adopt the shared admin token. This may write, so check the store's format first."""
        self._store_existed = True
        if self._shares_token and (token := share_token(self._gateway, self.token)) != self.token:
            self._factory.redact.learn([token])
            try:
                state_files.keep_token(self._config.settings.state_dir, token)
            except OSError as error:
                log.error("cannot keep the admin token in the state directory: %s", error.strerror)
            log.info("switching to the admin token that the replicas share")
            self.token = token

    async def _lead(self, store: Store, on_leading: _OnLeading) -> None:
        try:
            coordinator = Coordinator(self._config, store, self._factory)
        except StoreError:
            if store.leads:
                raise
            return
        with closing(EngineLoop(coordinator)) as engine:
            try:
                self._reloader = Reloader(engine)
                on_leading(engine, self._reloader)
                self._engine, self._last_warning = engine, ""
                log.info("this server leads")
                while store.leads:
                    await asyncio.sleep(_POLL_SECONDS)
                log.warning("this server no longer leads")
            finally:
                self._engine, self._config = None, coordinator.config
                engine.begin_stopping()
