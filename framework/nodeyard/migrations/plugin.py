"""What a migration supplies, and finding one by its name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib.metadata import entry_points
from typing import ClassVar

from stevedore import NamedExtensionManager

from nodeyard.text import listed, quote, suggestion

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
    points = entry_points(group=GROUP)
    if name not in points.names:
        raise WrongUse(f"unknown migration {quote(name)}{suggestion(name, points.names)}")
    named = list(points.select(name=name))
    if len(named) > 1:
        sources = listed(sorted(point.value for point in named))
        raise MigrationError(
            f"the name {name} is taken by each of {sources}; uninstall all but one"
        )
    failures: list[BaseException] = []
    # Left to itself, stevedore writes a cache in the home directory, even in a dry run.
    NamedExtensionManager.ENTRY_POINT_CACHE[GROUP] = named
    try:
        manager: NamedExtensionManager[Migration] = NamedExtensionManager(
            GROUP,
            [name],
            invoke_on_load=True,
            on_load_failure_callback=lambda _manager, _point, error: failures.append(error),
            on_missing_entrypoints_callback=None,
        )
    finally:
        NamedExtensionManager.ENTRY_POINT_CACHE.pop(GROUP, None)
    source = f"the migration {named[0].value}"
    if failures:
        cause = f"{type(failures[0]).__name__}: {failures[0]}"
        raise MigrationError(f"{source} cannot be loaded: {cause}")
    migration = manager[name].obj
    if not isinstance(migration, Migration) or not getattr(migration, "walks", None):
        raise MigrationError(f"{source} must be a subclass of Migration that sets `walks`")
    return migration
