"""Opening the store that the settings name, of either kind."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

from nodeyard.statedir import STORE_FILE
from nodeyard.store.base import LastingStore, Snapshot, StoreError
from nodeyard.store.etcd import EtcdSnapshot, EtcdStore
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
        with (
            closing(Gateway(settings.store, access_of(settings))) as gateway,
            closing(EtcdStore(gateway, create=create, any_format=any_format)) as store,
        ):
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
