"""A replica's turns at leading: stand by, lead until that is lost, stand by again."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from nodeyard import statedir
from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import Config, load_config
from nodeyard.runtime import interpreter
from nodeyard.runtime.assembly import Assembler
from nodeyard.runtime.coordinator import Coordinator, needs_restart
from nodeyard.runtime.logs import log
from nodeyard.runtime.service import Service
from nodeyard.store.base import Store, StoreBusy, StoreError
from nodeyard.store.etcd import EtcdStore, share_token
from nodeyard.store.gateway import Gateway, Unreachable
from nodeyard.store.opening import access_of

_LOOK_SECONDS = 0.25
# A commit holds up the event loop, so it soon leaves a silent member for the next.
_MEMBER_SECONDS = 3.0


class Replica:
    def __init__(self, config: Config, assembler: Assembler, token: str, *, given: bool) -> None:
        """An admin `token` that was not `given` yields to the one that the replicas share."""
        self.token = token
        self._config, self._assembler = config, assembler
        self._shares_token = not given
        # One for all turns, since a login is costly and it knows which member answers.
        self._gateway = Gateway(config.settings.store, access_of(config.settings), _MEMBER_SECONDS)
        self._service: Service | None = None
        self._said = ""

    @property
    def leads(self) -> bool:
        return self._service is not None and self._service.coordinator.leads

    async def run(self, url: str, on_leading: Callable[[Service], None]) -> None:
        """Go on until cancelled. Raises if the store or the config is refused."""
        while True:
            try:
                with closing(await self._stand(url)) as store:
                    await self._lead(store, on_leading)
            except (StoreBusy, Unreachable) as error:
                # The cause of an outage differs from member to member, so it is told once.
                if (news := str(error).partition(": ")[0]) != self._said:
                    self._said = news
                    log.warning("standing by: %s", error)
            await asyncio.sleep(_LOOK_SECONDS)

    def close(self) -> None:
        self._gateway.close()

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

    async def _stand(self, url: str) -> Store:
        attempt = asyncio.create_task(asyncio.to_thread(self._open, url))
        try:
            return await asyncio.shield(attempt)
        except asyncio.CancelledError:
            with suppress(StoreError):  # if it wins after all, nobody should wait for its lease
                (await attempt).close()
            raise

    def _open(self, url: str) -> Store:
        with ExitStack() as failing:
            try:
                store = failing.enter_context(closing(EtcdStore(self._gateway, url)))
            except StoreBusy:
                self._follow_token()
                raise
            self._follow_token()
            failing.pop_all()
        return store

    def _follow_token(self) -> None:
        """Only for a store whose format was found good, since any other stays untouched."""
        if self._shares_token and (token := share_token(self._gateway, self.token)) != self.token:
            self._assembler.redact.learn([token])
            try:
                statedir.keep_token(self._config.settings.state_dir, token)
            except OSError as error:
                log.error("cannot keep the admin token in the state directory: %s", error.strerror)
            log.info("taking the admin token that the replicas share")
            self.token = token

    async def _lead(self, store: Store, on_leading: Callable[[Service], None]) -> None:
        try:
            with interpreter.loading():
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
