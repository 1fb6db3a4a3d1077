"""Opening the store that a migration works on: Nodeyard's own, or another program's etcd keys."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

from nodeyard.config.loading import load_store_settings
from nodeyard.config.settings import Settings, check_store
from nodeyard.migrations.keyspace import PAGE_KEYS, Keyspace, Seen
from nodeyard.migrations.plain_etcd import PlainEtcd
from nodeyard.migrations.plugin import Migration, Values, WrongUse
from nodeyard.store.base import LastingStore, Records
from nodeyard.store.factory import access_of, open_snapshot, open_store
from nodeyard.store.gateway import BadURL, Gateway


class OwnStore(Keyspace):
    """Nodeyard's own store. For a dry run, `records` is a read-only snapshot."""

    def __init__(self, records: Records) -> None:
        self._records, self.identity = records, records.identity

    def count(self, prefix: str) -> int:
        return sum(1 for _ in self._records.read(prefix))

    def walk(self, prefix: str) -> Iterator[str]:
        start = ""
        while keys := [key for key, _ in islice(self._records.read(prefix, start), PAGE_KEYS)]:
            yield from keys
            start = keys[-1] + "\1"  # no key holds a NUL

    def get(self, keys: Collection[str]) -> dict[str, Seen]:
        found = self._records.get(keys)
        return {key: Seen(found.get(key)) for key in keys}

    def swap(self, seen: Mapping[str, Seen], changes: Values) -> bool:
        self._store.commit(changes)  # this process leads, so there is no other writer
        return True

    def get_format(self) -> int:
        return self._records.format_version

    def set_format(self, version: int) -> None:
        self._store.set_format(version)

    @property
    def _store(self) -> LastingStore:
        assert isinstance(self._records, LastingStore)
        return self._records


@contextmanager
def open_target(
    migration: Migration, url: str | None, config: Path | None, dry_run: bool
) -> Iterator[tuple[Keyspace, Path]]:
    """Yield the keyspace, and the state directory that holds the journal by default."""
    settings = load_store_settings(config) if config else Settings()
    if migration.etcd_prefix:
        if not url:
            raise WrongUse("name the etcd with --store etcd://HOST:PORT[/PREFIX]")
        try:
            gateway = Gateway(
                url, access_of(settings), timeout=30, default_prefix=migration.etcd_prefix
            )
        except BadURL as error:
            raise WrongUse(f"--store: {error}") from None
        with closing(gateway):
            yield PlainEtcd(gateway), settings.state_dir
        return
    if url:
        try:
            settings = settings.model_copy(update={"store": check_store(url)})
        except ValueError as error:
            raise WrongUse(f"--store: {error}") from None
    elif not config:
        raise WrongUse("name Nodeyard's store with -c FILE or --store URL")
    any_format = bool(migration.formats)
    with (
        open_snapshot(settings, any_format=any_format)
        if dry_run
        else open_store(settings, create=False, any_format=any_format)
    ) as records:
        yield OwnStore(records), settings.state_dir
