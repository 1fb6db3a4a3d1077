"""Opening the place that a migration works on."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import httpx

from nodeyard import statedir
from nodeyard.config.document import state_dir_of
from nodeyard.migrations.keyspace import PAGE_KEYS, Keyspace, Seen
from nodeyard.migrations.plain_etcd import PlainEtcd
from nodeyard.migrations.plugin import Migration, Values, WrongUse
from nodeyard.store.maintenance import MaintainedStore


class OwnStore(Keyspace):
    def __init__(self, store: MaintainedStore, identity: str) -> None:
        self._store, self.identity = store, identity

    def count(self, prefix: str) -> int:
        return sum(1 for _ in self.walk(prefix))

    def walk(self, prefix: str) -> Iterator[str]:
        after = ""
        while keys := list(self._store.page(prefix, after, PAGE_KEYS)):
            yield from keys
            after = keys[-1]

    def get(self, keys: Collection[str]) -> dict[str, Seen]:
        found = self._store.values(list(keys))
        return {key: Seen(found.get(key)) for key in keys}

    def swap(self, seen: Mapping[str, Seen], changes: Values) -> bool:
        self._store.commit(changes)  # we lead, so there is no other writer
        return True

    def get_format(self) -> int:
        return self._store.get_format()

    def set_format(self, version: int) -> None:
        self._store.set_format(version)


@contextmanager
def open_place(
    migration: Migration, url: str | None, config: Path | None, dry_run: bool
) -> Iterator[tuple[Keyspace, Path]]:
    """Give it with the state directory, in which the journal goes by default."""
    state_dir = state_dir_of(config, os.environ) if config else statedir.default_state_dir()
    if migration.etcd_prefix:
        if not url:
            raise WrongUse("name the etcd with --store etcd://HOST:PORT[/PREFIX]")
        with httpx.Client(timeout=30, trust_env=False) as http:
            yield PlainEtcd(url, migration.etcd_prefix, http), state_dir
        return
    if url or not config:
        raise WrongUse("this migration is for Nodeyard's own store; name it with -c FILE alone")
    path = (state_dir / statedir.STORE_FILE).resolve()
    store = MaintainedStore(path, snapshot=dry_run, any_format=bool(migration.formats))
    with closing(store):
        yield OwnStore(store, str(path)), state_dir
