"""What a migration supplies, and finding one by its name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from nodeyard import extensions
from nodeyard.text import quote

GROUP = "nodeyard.migrations"

Values = Mapping[str, str | None]
"""By key. None is a key that is absent, or that is to be deleted."""


class MigrationError(Exception):
    """The migration cannot start, or cannot go on."""


class WrongUse(MigrationError):
    """The command line names no migration, or no place that suits it."""


class BadRecord(Exception):
    """This record cannot be converted. The message says why."""


class Migration(ABC):
    """Pure conversions of one record, which may lie under several keys.

    Both directions must change nothing in a record that they have converted already. The store is
    then its own record of progress, and a run that was killed is simply run again.
    """

    walks: ClassVar[Sequence[str]]
    """The prefixes under which each record has exactly one key."""
    etcd_prefix: ClassVar[str | None] = None
    """For another program's plain keys in etcd: where they usually are. None means our store."""
    formats: ClassVar[tuple[int, int] | None] = None
    """The older and the newer format of our store, if it changes the format."""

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
        migration, source = extensions.load(GROUP, name, "migration")
    except extensions.Unknown as hint:
        raise WrongUse(f"unknown migration {quote(name)}{hint}") from None
    except extensions.Unusable as error:
        raise MigrationError(str(error)) from None
    if not isinstance(migration, Migration) or not getattr(migration, "walks", None):
        raise MigrationError(f"{source} must be a subclass of Migration that sets `walks`")
    return migration
