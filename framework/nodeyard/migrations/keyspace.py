"""The interface through which a migration reads and writes a key-value store."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from nodeyard.migrations.plugin import Values

PAGE_KEYS = 1_000
# etcd takes 128 operations and 1.5 MiB in a transaction.
TRANSACTION_KEYS = 120
TRANSACTION_BYTES = 1 << 20


class Seen(NamedTuple):
    """A key's value and revision when it was read."""

    value: str | None
    revision: int = 0


class Keyspace(ABC):
    identity: str
    """Identifies the store in a journal. It holds no secret."""
    prefix = ""
    """The prefix to put before a key when showing it to a user."""

    @abstractmethod
    def count(self, prefix: str) -> int:
        """Return how many keys start with `prefix`."""

    @abstractmethod
    def walk(self, prefix: str) -> Iterator[str]:
        """Yield each key under `prefix` once, in order, with at most one page in memory."""

    @abstractmethod
    def get(self, keys: Collection[str]) -> dict[str, Seen]:
        """Read up to TRANSACTION_KEYS keys from one consistent snapshot."""

    @abstractmethod
    def swap(self, seen: Mapping[str, Seen], changes: Values) -> bool:
        """Write all of `changes` if each key is still as it was seen, or else return False."""

    def get_format(self) -> int | None:
        """Return the store's format version. Only Nodeyard's own store has one."""
        return None

    def set_format(self, version: int) -> None:
        raise NotImplementedError
