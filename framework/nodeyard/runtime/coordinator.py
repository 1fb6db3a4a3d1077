"""Connects the engine to its store and drivers. A batch is committed before its calls are made.

It has no thread of its own. The server drives it from the event loop, and tests on a virtual clock.
"""

import base64
import dataclasses
import os
from collections.abc import Callable, Collection
from contextlib import suppress

from nodeyard.config.errors import ConfigError, Problem
from nodeyard.config.loading import Config
from nodeyard.engine.control import batches, configuration, dispatch, recovery
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import AnyCall, Build, Launch, LocalCall, SendImage, Solve
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.journal import Batch
from nodeyard.engine.state.policy import ProviderPolicy
from nodeyard.engine.state.quarantine import FEATURES, Bug, blaming
from nodeyard.model import codec
from nodeyard.model.job_records import Job, JobLog
from nodeyard.model.records import ClusterRecord, Lease, Node, ProviderRecord, StackRecord
from nodeyard.model.usage_records import UsageBlock
from nodeyard.runtime.drivers.adapter import DriverAdapter
from nodeyard.runtime.drivers.factory import DriverFactory, Setup
from nodeyard.runtime.images.builder import Builder
from nodeyard.runtime.images.files import ImageFiles
from nodeyard.runtime.logs import log
from nodeyard.runtime.planner import Planner
from nodeyard.store.base import Store, StoreError
from nodeyard.store.provenance import Stamper, StateDirectory, Trust, without_stamp
from nodeyard.util import limits

COPY_MESSAGE = (
    "this server changes nothing, because its store is a copy or has been replaced by another "
    "store; if no server will ever run on the other store again, run `nodeyard store promote`"
)
UNAVAILABLE_MESSAGE = "the server cannot use its store; the server's log says why"
_LONG_CALLS = (Launch, Build, SendImage)
_READ_ON_DEMAND = [codec.key_for(kind, "") for kind in (JobLog, UsageBlock)]
_BLAMABLE = (Lease, Node, Job, StackRecord, ClusterRecord, ProviderRecord)


class Unavailable(Exception):
    """The state in memory was dropped, and has not been read back from the store yet."""


def random_nonce() -> str:
    return base64.b32encode(os.urandom(5)).decode().lower()


def needs_restart(old: Config, new: Config) -> str | None:
    """Return the name of a changed config key that a reload cannot apply."""
    for key in ("state_dir", "store", "etcd", "listen", "tls"):
        if getattr(old.settings, key) != getattr(new.settings, key):
            return key.replace("_", "-")
    return None


class Coordinator:
    def __init__(
        self,
        config: Config,
        store: Store,
        factory: DriverFactory,
        nonce: Callable[[], str] = random_nonce,
        directory: StateDirectory | None = None,
    ) -> None:
        """Read the store. Raises ConfigError or StoreError if the server cannot start."""
        self.factory = factory
        self.clock = factory.clock
        self.adapters: dict[str, DriverAdapter] = {}
        self._store = store
        self._nonce = nonce
        self._state: State | None = None
        self._policies: dict[str, ProviderPolicy] = {}
        self._long_calls: dict[AnyCall, None] = {}
        """Running launches, builds and uploads. Recovery must be told about them."""
        self._ended: list[AnyCall] = []
        self._stamper = Stamper(store, directory or StateDirectory(config.settings.state_dir))
        self._is_new_process = True
        self.is_copy = False
        """Whether the store is a copy. Its state can be read, and nothing is changed or called."""
        self._bugs: dict[str, str] = {}
        """The alarm message for each bug, by the record or feature that caused it."""
        self._quarantined: set[str] = set()

        self.planner = Planner(self.clock)
        self.image_files = ImageFiles(config.settings.state_dir)
        config_dir = config.path.absolute().parent
        self._builder = Builder(self.image_files, config_dir, self.clock, factory.redact)

        self._apply_setup(factory.build(config, {}))
        try:
            self.recover()
        except Refused as refusal:
            if refusal.code == "damaged-store":
                raise StoreError(str(refusal)) from None
            raise ConfigError(Problem(config.path, None, str(refusal))) from None
        self.image_files.discard_all_but({each.folder for each in self.state.versions.values()})

    def performer(self, call: AnyCall) -> DriverAdapter | Builder | Planner:
        if isinstance(call, Solve):
            return self.planner
        return self._builder if isinstance(call, LocalCall) else self.adapters[call.provider]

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
            raise Unavailable(UNAVAILABLE_MESSAGE)
        return self._state

    def state_now(self) -> State:
        """Return the state with `now` brought up to date, for an answer that counts down."""
        if not self.is_copy:  # a copy's deadlines do not run
            self.state.set_time_for_reading(self.clock.monotonic())
        return self.state

    def recover(self) -> None:
        """Rebuild the state from the store, which starts a new term."""
        self._store.check_in_place()
        trust = self._stamper.assess()
        while not self._state:
            try:
                self._state = self._read_state(is_restored=trust is Trust.RESTORED)
            except Bug as bug:
                self.quarantine(bug)
        for subject, message in self._bugs.items():
            self._state.journal.alarm("internal-error", subject, message)
        self.is_copy = trust is Trust.COPY
        if self.is_copy:
            log.warning("%s", COPY_MESSAGE)
            self._state.journal.alarm("store-copy", "", COPY_MESSAGE)
            for provider in self._state.providers.values():
                provider.record.suspended = "this server's store is a copy"

    def promote(self, *, is_current: bool) -> None:
        """Make a copy the real store. `recover` must follow."""
        self._state = None
        self._stamper.promote(Trust.CURRENT if is_current else Trust.RESTORED, self.clock.time())

    def _read_state(self, *, is_restored: bool) -> State:
        # Draining providers are no longer in the config. Recover with them, then remove them.
        providers = {name: self._policies[name] for name in self.adapters}
        state = recovery.recover(
            codec.decode(without_stamp(self._store.read_except(_READ_ON_DEMAND))),
            dataclasses.replace(self._policy, providers=providers),
            nonce=self._nonce(),
            now=self.clock.monotonic(),
            wall=self.clock.time(),
            calls=self._long_calls,
            quarantined=self._quarantined,
            is_restored=is_restored,
            is_new_process=self._is_new_process,
        )
        if providers.keys() != self._policy.providers.keys():
            configuration.apply(state, self._policy)
        return state

    def read_job_log(self, job_id: str) -> JobLog | None:
        stored = codec.decode(self._store.read(codec.key_for(JobLog, job_id)))
        return next((each for each in stored.all(JobLog) if each.id == job_id), None)

    def read_usage(self, keys: Collection[str]) -> codec.Stored:
        if not self.available:
            raise Unavailable(UNAVAILABLE_MESSAGE)
        try:
            return codec.decode(self._store.get(keys).items())
        except StoreError as error:
            log.error("the usage history cannot be read: %s", error)
            raise Unavailable(UNAVAILABLE_MESSAGE) from None

    def run_batch(self, apply: Callable[[State], None]) -> Batch:
        """Let `apply` give the engine commands and call results, and commit the changes.

        The caller then makes the batch's calls. If this raises, the state is dropped, because
        memory may no longer match the store after a failed commit or a bug.
        """
        state = self.state
        if self.is_copy:
            return Batch()
        try:
            if not self.leads:
                raise StoreError("this server no longer leads")
            self._store.check_in_place()
            with blaming(None):
                batches.begin(state, self.clock.monotonic(), self.clock.time())
                apply(state)
                batch = batches.settle(state)
                changes = _encode(batch)
            if changes:
                self._stamper.commit(changes, self.clock.time())
        except Bug:
            self._state = None
            self._ended.clear()  # the inbox reports them again after recovery
            raise
        except BaseException:
            self._state = None
            self._cancel_image_calls()
            self._drop_ended_calls()
            raise
        self._is_new_process = False
        self._drop_ended_calls()
        self._long_calls |= {c: None for c in batch.calls if isinstance(c, _LONG_CALLS)}
        for key in self._quarantined & batch.changes.keys():
            if key not in state.quarantined:  # an operator has had its record dropped
                self._quarantined.remove(key)
                del self._bugs[key]
        for name in [name for name in self.adapters if name not in state.providers]:
            self._close(self.adapters.pop(name))
        return batch

    def report(self, call: AnyCall, result: object) -> None:
        """Give the engine a call's result. While there is a state, call this inside a batch."""
        if self._state:
            self._ended.append(call)
            dispatch.finished(self._state, call, result)
        else:
            self._long_calls.pop(call, None)

    def find_subject(self, bug: Bug) -> str | None:
        """Return the key of the stored record, or the feature, that the bug can be blamed on."""
        for subject in bug.subjects:
            if isinstance(subject, _BLAMABLE):
                key = codec.key_of(subject)
                if key not in self._quarantined and key in dict(self._store.read(key)):
                    return key
            elif subject in FEATURES and subject not in self._quarantined:
                return str(subject)
        return None

    def quarantine(self, bug: Bug) -> None:
        """Skip the record or feature that caused the bug from now on. Re-raise if it is unknown."""
        key = self.find_subject(bug)
        if key is None or len(self._quarantined) >= limits.QUARANTINED:
            raise bug
        self._quarantined.add(key)
        self._note_bug(bug, key, f"the server ignores {key} until it is restarted")

    def note_failed_request(self, bug: Bug) -> None:
        self._note_bug(bug, "request", "a request failed")
        if self._state:
            self._state.journal.alarm("internal-error", "request", self._bugs["request"])

    def check(self, setup: Setup) -> None:
        """Raise Refused if `setup` cannot be applied."""
        if key := needs_restart(self.config, setup.config):
            raise Refused("bad-config", f"changing {key} needs a restart")
        configuration.check(self.state, setup.policy)

    def close_unused(self, setup: Setup) -> None:
        """Close the drivers that were created for `setup`, unless it has been applied."""
        for name, adapter in setup.adapters.items():
            if self.adapters.get(name) is not adapter:
                self._close(adapter)

    def reconfigure(self, setup: Setup) -> None:
        """Apply `setup` inside a batch, or raise Refused and change nothing."""
        self.check(setup)
        configuration.apply(self.state, setup.policy)
        self._apply_setup(setup)

    def close(self) -> None:
        self._cancel_image_calls()
        if self._state and not (self.is_copy or self._is_new_process):
            # A last stamp lets the next start detect even the newest backup as out of date.
            with suppress(StoreError):
                self._stamper.close(self.clock.time())
        for adapter in self.adapters.values():
            self._close(adapter)

    def _note_bug(self, bug: Bug, subject: str, outcome: str) -> None:
        cause = type(bug.__cause__).__name__
        self._bugs[subject] = f"{outcome}, because of a bug ({cause}); the log has its traceback"
        log.error("%s, because of a bug", outcome, exc_info=bug.__cause__)

    def _drop_ended_calls(self) -> None:
        while self._ended:
            self._long_calls.pop(self._ended.pop(), None)

    def _cancel_image_calls(self) -> None:
        """Cancel the builds and uploads, since nothing will handle their results."""
        for call in list(self._long_calls):
            if isinstance(call, Build | SendImage):
                call.cancelled = True
                del self._long_calls[call]

    def _apply_setup(self, setup: Setup) -> None:
        self.config, self._policy = setup.config, setup.policy
        self._policies |= setup.policy.providers
        for name, adapter in setup.adapters.items():
            if (old := self.adapters.get(name)) and old is not adapter:
                self._close(old)
            adapter.apply_config(setup.config.providers[name])
            self.adapters[name] = adapter

    def _close(self, adapter: DriverAdapter) -> None:
        def close() -> None:
            try:
                adapter.driver.close()
            except Exception as error:
                log.warning("closing provider %s failed: %s", adapter.context.provider, error)

        self.factory.spawn(close)


def _encode(batch: Batch) -> dict[str, str | None]:
    changes: dict[str, str | None] = {}
    for key, record in batch.changes.items():
        with blaming(record):
            changes[key] = codec.encode(record) if record else None
    return changes
