"""A store's interfaces: `Store` for the server, and `Records` for backups and migrations."""

import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

FORMAT_VERSION = 1
LAST_CHARACTER = "\U0010ffff"


class StoreError(Exception):
    """The store cannot be used. From a commit, it means that the outcome is unknown."""


class StoreBusy(StoreError):
    """Another server leads."""


class StoreMissing(StoreError):
    """No store exists at the given location."""


@dataclass(frozen=True, slots=True)
class Leader:
    """The process that leads a store. The defaults describe this process."""

    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    url: str | None = None
    """Where the leader listens. It is None for an import or a migration."""

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}" + (f", at {self.url}" if self.url else "")


class Store(ABC):
    """Keys and JSON values, with one writer. Opening a store takes its leadership."""

    fingerprint = ""
    """An id that stays the same for the store's lifetime, and differs for any copy of it."""

    def check_in_place(self) -> None:  # noqa: B027
        """Raise StoreError if a restart would lose commits, as when the file has been deleted."""

    @property
    def leads(self) -> bool:
        """False forever once another server may have taken over. Thread-safe, with no I/O."""
        return True

    @abstractmethod
    def read(self, prefix: str = "") -> Iterator[tuple[str, str]]:
        """Yield the items whose keys start with `prefix`, in the order of their keys."""

    @abstractmethod
    def read_except(self, prefixes: Collection[str]) -> Iterator[tuple[str, str]]:
        """Yield all items but those under `prefixes`, which cost no time however large they are."""

    @abstractmethod
    def get(self, keys: Collection[str]) -> dict[str, str]:
        """Return the values of those `keys` that exist. At most 120 keys may be given."""

    @abstractmethod
    def commit(self, changes: Mapping[str, str | None]) -> None:
        """Write all of `changes` or none, durably. None deletes a key."""

    @abstractmethod
    def close(self) -> None:
        """Give up the leadership."""


class Records(ABC):
    """Read access to a store, for backups and migrations."""

    name: str
    """The store's location, for messages."""
    identity: str
    """Identifies the store, whichever path or endpoint is used to reach it."""
    fingerprint: str
    format_version: int
    """Negative while a migration to or from that format is unfinished."""

    @abstractmethod
    def read(self, prefix: str = "", start: str = "") -> Iterator[tuple[str, str]]:
        """Yield the items under `prefix` in the order of their keys, from the key `start` on."""

    @abstractmethod
    def get(self, keys: Collection[str]) -> dict[str, str]:
        """Return the values of those `keys` that exist. At most 120 keys may be given."""


class Snapshot(Records):
    """A store's records at one moment, read without taking the leadership."""

    @abstractmethod
    def leader(self) -> Leader | None: ...


class LastingStore(Records, Store):
    """A store that outlives the process, and so has a format version."""

    @abstractmethod
    def set_format(self, version: int) -> None: ...


def ranges_around(prefixes: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield the start and the end of each range of keys that has none of the prefixes."""
    start = ""
    for prefix in sorted(prefixes):
        yield start, prefix
        start = prefix + LAST_CHARACTER
    yield start, LAST_CHARACTER


def check_format(name: object, version: int) -> None:
    if version < 0:
        raise StoreError(
            f"the store {name} is part-way to or from format {-version}; run the same "
            "`nodeyard migrate` again, or undo it with --restore"
        )
    if version != FORMAT_VERSION:
        raise StoreError(
            f"the store {name} has format {version}, and this release reads format "
            f"{FORMAT_VERSION}; run the release that wrote it, or a later one"
        )
