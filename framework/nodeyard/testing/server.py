"""A Nodeyard server that runs for the length of one test."""

import secrets
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Self

from nodeyard import server
from nodeyard.client import Client
from nodeyard.engine.clusters import cluster_config, workers
from nodeyard.engine.control import admin, configuration
from nodeyard.engine.images import versions
from nodeyard.engine.leases import leases
from nodeyard.engine.reconcile import orphans
from nodeyard.engine.stacks import commit
from nodeyard.engine.state import State
from nodeyard.sdk import Driver
from nodeyard.testing import configs
from nodeyard.util.files import remove_tree
from nodeyard.util.text import listed, plural

_POLL_SECONDS = 0.02
_FAKE = {
    "providers": {
        "sandbox": {
            "driver": "fake",
            "idle-poll-interval": "0.2s",
            "labels": {"small": {}, "large": {"cores": 4, "memory": "8GiB"}},
        }
    }
}


class Server:
    """A real server on a thread of this process, with a store and a port of its own.

    `config` is a mapping or a file; by default, the fake provider `sandbox` with the labels
    `small` and `large`. `drivers` gives classes by name, for drivers that are not installed.
    """

    def __init__(
        self,
        config: configs.GivenConfig | None = None,
        *,
        drivers: Mapping[str, type[Driver]] | None = None,
    ) -> None:
        self._directory = directory = configs.temporary_directory()
        with ExitStack() as failing:
            failing.callback(remove_tree, directory)
            given = _FAKE if config is None else config
            loaded = configs.isolated(
                configs.load(given, directory, drivers or {}), directory / "state"
            )
            self._server = server.BackgroundServer(
                server.Server(loaded, token=secrets.token_hex(16))
            )
            failing.pop_all()
        self._delete_timeout = max(
            (each.settings.delete_timeout for each in loaded.providers.values()), default=0
        )
        self._closed = False
        self.url: str = self._server.url
        self.token: str = self._server.token
        self.client: Client = Client(self.url, self.token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that point a program under test at this server."""
        return {"NODEYARD_URL": self.url, "NODEYARD_TOKEN": self.token}

    def driver(self, provider: str) -> Driver:
        """Return a provider's driver. With the fake driver, use its `cloud` to inject faults."""
        return self._server.engine.coordinator.adapters[provider].driver

    def close(self) -> None:
        """Delete every node and image, and stop. Raises RuntimeError if anything remains."""
        if self._closed:
            return
        self._closed = True
        with closing(self._server), self.client:
            self._server.command(_delete_everything)
            self._server.wait_until_idle(self._delete_timeout)
            leaks = self._wait_for_leaks()
            status = self.client.status()
        nodes = sum(status.nodes.values())
        if left := [plural(nodes, "node")] * bool(nodes) + leaks:
            raise RuntimeError(
                f"{listed(left)} of installation {status.installation} could not be "
                f"deleted; its store is kept in {self._directory}"
            )
        remove_tree(self._directory)

    def _wait_for_leaks(self) -> list[str]:
        """Have the engine find and delete what has no node, and return what it could not.

        A lost node has no record any more, but its side resources or even its instance may remain.
        """
        deadline = time.monotonic() + self._delete_timeout
        is_listed, leaks = False, list[str]()

        def look(state: State) -> None:
            nonlocal is_listed, leaks
            working = [each for each in state.providers.values() if not each.fault]
            is_listed = not any(each.polling.asked for each in working)
            leaks = []
            for provider in state.providers.values():
                orphans.mark_leaks_deletable(state, provider)  # however many there are
                for orphan in provider.orphans.values():
                    leaks += orphans.describe(orphan.observed) if not orphan.stray else []

        self._server.command(_list_everything)
        while True:
            self._server.command(look)
            if (is_listed and not leaks) or time.monotonic() > deadline:
                return leaks
            time.sleep(_POLL_SECONDS)


def _list_everything(state: State) -> None:
    for name, provider in state.providers.items():
        if provider.configured:
            admin.ask_for_listing(state, name)


def _delete_everything(state: State) -> None:
    for name in state.providers:
        admin.pause(state, name, "the test is over")
    configuration.drop_images_and_clusters(state)
    for version in list(state.versions.values()):
        versions.withdraw(state, version.image, version.number, force=True)
    cluster_config.scale_down_removed(state)
    for cluster in state.clusters.values():
        for worker in cluster.workers.values():
            workers.follow_lease(state, cluster, worker)
            workers.delete(state, cluster, worker, "the test is over")
    for name in list(state.stacks):
        commit.delete(state, name)
    for lease_id in list(state.leases):
        leases.release(state, lease_id)
    for node_id in list(state.nodes):
        admin.delete(state, node_id)
