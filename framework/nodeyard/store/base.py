"""The interface of a store."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

FORMAT_VERSION = 1


class StoreError(Exception):
    """The store cannot be used. From a commit, it means that the outcome is unknown."""


class StoreBusy(StoreError):
    """Another server leads."""


class Snapshot(ABC):
    """A store's records at one moment, read without leading."""

    format_version: int
    leader: str | None

    @abstractmethod
    def read(self, prefix: str = "") -> Iterator[tuple[str, str]]:
        """Yield the items whose keys start with `prefix`, in the order of their keys."""


class Store(ABC):
    """Keys and JSON values, with one writer. Opening a store takes its leadership."""

    @property
    def leads(self) -> bool:
        """False, for good, once another server may lead. Any thread may ask; it does no I/O."""
        return True

    @abstractmethod
    def read(self, prefix: str = "") -> Iterator[tuple[str, str]]:
        """Yield the items whose keys start with `prefix`, in the order of their keys."""

    @abstractmethod
    def commit(self, changes: Mapping[str, str | None]) -> None:
        """Write all of `changes` or none, durably. None deletes a key."""

    @abstractmethod
    def close(self) -> None:
        """Give up the leadership."""
