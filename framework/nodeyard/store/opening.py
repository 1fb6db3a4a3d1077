"""Opening the store that the settings name, of either kind."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

from nodeyard.statedir import STORE_FILE
from nodeyard.store.base import LastingStore, Leader, Snapshot, StoreError
from nodeyard.store.etcd import LEADER_SECONDS, EtcdSnapshot, EtcdStore
from nodeyard.store.gateway import Access, Gateway
from nodeyard.store.sqlite import SQLiteSnapshot, SQLiteStore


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
    """Take the leadership, or raise StoreBusy."""
    if settings.store != "sqlite":
        with closing(Gateway(settings.store, access_of(settings))) as gateway:
            _outwait_the_dead(gateway)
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
    """Give the records of a store that exists as of one moment, whether or not a server runs."""
    if settings.store != "sqlite":
        with closing(Gateway(settings.store, access_of(settings))) as gateway:
            yield EtcdSnapshot(gateway, any_format=any_format)
        return
    with closing(SQLiteSnapshot(settings.state_dir / STORE_FILE, any_format=any_format)) as file:
        yield file


def _outwait_the_dead(gateway: Gateway) -> None:
    """A command that was killed leads until its etcd lease ends, and is run again at once."""
    give_up = time.monotonic() + 2 * LEADER_SECONDS
    while time.monotonic() < give_up:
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
