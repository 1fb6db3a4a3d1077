"""Opening the SQLite or etcd store that the settings name."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

from nodeyard.store.base import LastingStore, Leader, Snapshot, StoreError
from nodeyard.store.etcd import LEADER_SECONDS, EtcdSnapshot, EtcdStore
from nodeyard.store.gateway import Access, Gateway
from nodeyard.store.sqlite import SQLiteSnapshot, SQLiteStore
from nodeyard.util.state_files import STORE_FILE


class StoreSettings(Protocol):
    @property
    def store(self) -> str: ...
    @property
    def state_dir(self) -> Path: ...
    @property
    def etcd(self) -> "_EtcdSettings": ...


class _EtcdSettings(Protocol):
    def plain(
        self,
    ) -> tuple[bool, Path | None, Path | None, Path | None, str | None, str | None]: ...


def access_of(settings: StoreSettings) -> Access:
    return Access(*settings.etcd.plain())


@contextmanager
def open_store(
    settings: StoreSettings, *, create: bool = True, any_format: bool = False
) -> Iterator[LastingStore]:
    """Open the store as its leader, or raise StoreBusy."""
    if settings.store != "sqlite":
        with closing(Gateway(settings.store, access_of(settings))) as gateway:
            _wait_for_dead_leader(gateway)
            with closing(EtcdStore(gateway, create=create, any_format=any_format)) as store:
                yield store
        return
    if create:
        try:
            settings.state_dir.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"cannot use {settings.state_dir}: {error.strerror}") from None
    path = settings.state_dir / STORE_FILE
    with closing(SQLiteStore(path, create=create, any_format=any_format)) as file:
        yield file


@contextmanager
def open_snapshot(settings: StoreSettings, *, any_format: bool = False) -> Iterator[Snapshot]:
    """Yield a consistent snapshot of an existing store, whether or not a server is running."""
    if settings.store != "sqlite":
        with closing(Gateway(settings.store, access_of(settings))) as gateway:
            yield EtcdSnapshot(gateway, any_format=any_format)
        return
    with closing(SQLiteSnapshot(settings.state_dir / STORE_FILE, any_format=any_format)) as file:
        yield file


def _wait_for_dead_leader(gateway: Gateway) -> None:
    """Wait for a killed local leader's etcd lease to expire, so that a rerun can take over."""
    deadline = time.monotonic() + 2 * LEADER_SECONDS
    while time.monotonic() < deadline:
        leader = EtcdSnapshot(gateway, must_exist=False, any_format=True).leader()
        if not (leader and _is_dead(leader)):
            return
        time.sleep(0.25)


def _is_dead(leader: Leader) -> bool:
    if leader.host == socket.gethostname():
        try:
            os.kill(leader.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False
