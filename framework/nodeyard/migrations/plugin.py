"""What a migration supplies, and finding one by its name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from nodeyard.util import plugin_loader
from nodeyard.util.text import quote

GROUP = "nodeyard.migrations"

Values = Mapping[str, str | None]
"""Values by key. None stands for a key that is absent, or that is to be deleted."""


class MigrationError(Exception):
    """The migration cannot start, or cannot go on."""


class WrongUse(MigrationError):
    """The command line names an unknown migration, or a store that does not suit it."""


class BadRecord(Exception):
    """This record cannot be converted. The message says why."""


class Migration(ABC):
    """Pure functions that convert one record, which may be stored under several keys.

    Both directions must leave an already converted record unchanged. A run that was killed can then
    simply be repeated, with no separate record of its progress.
    """

    walks: ClassVar[Sequence[str]]
    """The prefixes under which each record has exactly one key."""
    etcd_prefix: ClassVar[str | None] = None
    """The usual etcd prefix of another program's keys. None means Nodeyard's own store."""
    formats: ClassVar[tuple[int, int] | None] = None
    """The older and the newer format of Nodeyard's store, if the migration changes the format."""

    def keys(self, key: str) -> Sequence[str]:
        """Return all keys that the record at `key` reads or writes, or none if it is no record."""
        return (key,)

    @abstractmethod
    def upgrade(self, key: str, values: Values) -> Values:
        """Return the new values of the record at `key`, or raise BadRecord."""

    @abstractmethod
    def downgrade(self, key: str, values: Values) -> Values:
        """Undo `upgrade`."""


def find_migration(name: str) -> Migration:
    try:
        migration, source = plugin_loader.load(GROUP, name, "migration")
    except plugin_loader.Unknown as hint:
        raise WrongUse(f"unknown migration {quote(name)}{hint}") from None
    except plugin_loader.Unusable as error:
        raise MigrationError(str(error)) from None
    if not isinstance(migration, Migration) or not getattr(migration, "walks", None):
        raise MigrationError(f"{source} must be a subclass of Migration that sets `walks`")
    return migration
