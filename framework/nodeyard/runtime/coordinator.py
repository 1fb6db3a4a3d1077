"""Commit, then act: the engine, its store and its drivers, with no thread of their own.

The server drives this from its event loop; tests drive it on a virtual clock.
"""

import base64
import dataclasses
import logging
import os
from collections.abc import Callable

from nodeyard.config.errors import ConfigError, Problem
from nodeyard.config.loading import Config
from nodeyard.engine import configuring, dispatch, engine, recovery
from nodeyard.engine.calls import Call, Launch, LocalCall, SendImage, Solve
from nodeyard.engine.errors import Refused
from nodeyard.engine.journal import Batch
from nodeyard.engine.policy import ProviderPolicy
from nodeyard.engine.state import State
from nodeyard.model import codec
from nodeyard.runtime.assembly import Assembler, Setup
from nodeyard.runtime.backend import Backend
from nodeyard.runtime.building import Builder
from nodeyard.runtime.imagefiles import ImageFiles
from nodeyard.runtime.planning import Planner
from nodeyard.store.base import Store, StoreError

log = logging.getLogger("nodeyard")


class Unavailable(Exception):
    """The state in memory was dropped, and has not been read back from the store yet."""


def random_nonce() -> str:
    return base64.b32encode(os.urandom(5)).decode().lower()


def needs_restart(old: Config, new: Config) -> str | None:
    """Return a changed key that a reload cannot put in force."""
    for key in ("state_dir", "store", "etcd", "listen", "tls"):
        if getattr(old.settings, key) != getattr(new.settings, key):
            return key.replace("_", "-")
    return None


class Coordinator:
    def __init__(
        self,
        config: Config,
        store: Store,
        assembler: Assembler,
        nonce: Callable[[], str] = random_nonce,
    ) -> None:
        """Read the store. Raises ConfigError or StoreError if the server cannot start."""
        self.assembler = assembler
        self.clock = assembler.clock
        self.backends: dict[str, Backend] = {}
        self._store = store
        self._nonce = nonce
        self._state: State | None = None
        self._policies: dict[str, ProviderPolicy] = {}
        self._launches: dict[Call, None] = {}

        self.planner = Planner(self.clock)
        self.image_files = ImageFiles(config.settings.state_dir)
        self._builder = Builder(
            self.image_files, config.path.absolute().parent, self.clock, assembler.redact
        )

        self._put_in_force(assembler.assemble(config, {}))
        try:
            self.recover()
        except Refused as refusal:
            if refusal.code == "damaged-store":
                raise StoreError(str(refusal)) from None
            raise ConfigError(Problem(config.path, None, str(refusal))) from None
        self.image_files.discard_all_but({each.folder for each in self.state.versions.values()})

    def performer(self, call: Call) -> Backend | Builder | Planner:
        if isinstance(call, Solve):
            return self.planner
        return self._builder if isinstance(call, LocalCall) else self.backends[call.provider]

    @property
    def leads(self) -> bool:
        return self._store.leads

    @property
    def available(self) -> bool:
        return self._state is not None

    @property
    def state(self) -> State:
        """The state. Between batches, all of it is committed."""
        if self._state is None:
            raise Unavailable("the store cannot be used at the moment")
        return self._state

    def recover(self) -> None:
        """Start a new term from what the store holds."""
        # Providers that are draining are in no file, so they are put in and taken out again.
        providers = {name: self._policies[name] for name in self.backends}
        state = recovery.recover(
            codec.decode(self._store.read()),
            dataclasses.replace(self._policy, providers=providers),
            nonce=self._nonce(),
            now=self.clock.monotonic(),
            wall=self.clock.time(),
            calls=self._launches,
        )
        if providers.keys() != self._policy.providers.keys():
            configuring.apply(state, self._policy)
        self._state = state

    def run_batch(self, take_in: Callable[[State], None]) -> Batch:
        """Let `take_in` give the engine commands and facts, and commit all that follows.

        The caller then makes the batch's calls. If this raises, the state is dropped: after a
        failed commit only the store knows what is true, and after a bug nothing in memory is sure.
        """
        state = self.state
        try:
            if not self.leads:
                raise StoreError("this server no longer leads")
            engine.begin(state, self.clock.monotonic(), self.clock.time())
            take_in(state)
            batch = engine.settle(state)
            if batch.changes:
                self._store.commit(
                    {key: codec.encode(new) if new else None for key, new in batch.changes.items()}
                )
        except BaseException:
            self._state = None
            _call_off_long_work(state)
            raise
        self._launches.update({call: None for call in batch.calls if isinstance(call, Launch)})
        for name in [name for name in self.backends if name not in state.providers]:
            self._close(self.backends.pop(name))
        return batch

    def report(self, call: Call, result: object) -> None:
        """Pass on the end of a call. While there is a state, do so inside a batch."""
        self._launches.pop(call, None)
        if self._state:
            dispatch.finished(self._state, call, result)

    def reconfigure(self, setup: Setup) -> None:
        """Inside a batch, put `setup` in force; or raise Refused and change nothing."""
        if key := needs_restart(self.config, setup.config):
            raise Refused("bad-config", f"changing {key} needs a restart")
        configuring.apply(self.state, setup.policy)
        self._put_in_force(setup)

    def close(self) -> None:
        if self._state:
            _call_off_long_work(self._state)
        for backend in self.backends.values():
            self._close(backend)

    def _put_in_force(self, setup: Setup) -> None:
        self.config, self._policy = setup.config, setup.policy
        self._policies |= setup.policy.providers
        for name, backend in setup.backends.items():
            if (old := self.backends.get(name)) and old is not backend:
                self._close(old)
            backend.put_in_force(setup.config.providers[name])
            self.backends[name] = backend

    def _close(self, backend: Backend) -> None:
        def close() -> None:
            try:
                backend.driver.close()
            except Exception as error:
                log.warning("closing provider %s failed: %s", backend.context.provider, error)

        self.assembler.spawn(close)


def _call_off_long_work(state: State) -> None:
    """Stop builds and uploads whose results nobody will take in."""
    for build in state.builds.values():
        build.cancelled = True
    for provider in state.providers.values():
        for call in provider.shelf.calls.values():
            if isinstance(call, SendImage):
                call.cancelled = True
