"""The `Client` class: finding the server, and `lease`. The plain API calls are in `calls`."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Self

from nodeyard.client.active_lease import ActiveLease, _Work
from nodeyard.client.calls.access import _Access
from nodeyard.client.calls.base import Duration
from nodeyard.client.calls.clusters import _Clusters
from nodeyard.client.calls.hosts import _Hosts
from nodeyard.client.calls.images import _Images
from nodeyard.client.calls.installation import _Installation
from nodeyard.client.calls.leases import _Leases
from nodeyard.client.calls.nodes import _Nodes
from nodeyard.client.calls.providers import _Providers
from nodeyard.client.calls.runners import _Runners
from nodeyard.client.calls.stacks import _Stacks
from nodeyard.client.calls.usage import _Usage
from nodeyard.client.errors import BadConfig, LeaseLost, Unreachable
from nodeyard.client.transport import Transport
from nodeyard.client.types import Lease, Node
from nodeyard.config.errors import ConfigError
from nodeyard.util import state_files

_DEFAULT_URL = "http://127.0.0.1:8642"


class Client(
    _Leases,
    _Nodes,
    _Work,
    _Stacks,
    _Hosts,
    _Clusters,
    _Runners,
    _Images,
    _Providers,
    _Installation,
    _Usage,
    _Access,
):
    """Thread-safe. Use it in a `with` block, or `close` it.

    `url` may name several servers, with commas. It defaults to `NODEYARD_URL`, and then to this
    user's server on this machine. `token` defaults to `NODEYARD_TOKEN`. `ca` is a file of the
    certificates to trust; it defaults to `NODEYARD_CA`, and then to the system's authorities.
    When a server that has answered goes away, requests are repeated for `patience` seconds. Jobs
    and copies that have begun wait for it for `reconnect_timeout` seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca: str | os.PathLike[str] | None = None,
        patience: float = 30.0,
        reconnect_timeout: float = 600.0,
    ) -> None:
        url = url or os.environ.get("NODEYARD_URL")
        token = token or os.environ.get("NODEYARD_TOKEN")
        ca = ca or os.environ.get("NODEYARD_CA")
        locate = None
        if not url and (
            notice := state_files.find_server(state_dir := state_files.default_state_dir())
        ):
            url, token, ca = notice.url, token or state_files.read_token(state_dir), notice.cert
            locate = partial(state_files.find_server, state_dir)
        self._transport = Transport(url or _DEFAULT_URL, token, Path(ca) if ca else None, patience)
        self._transport.reconnect_timeout = reconnect_timeout
        if locate:
            self._transport.follow(locate)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], token: str | None = None) -> Self:
        """Connect to the server that runs on this machine with that config file."""
        from nodeyard.config.document import state_dir_of  # the YAML library is slow to import

        try:
            state_dir = state_dir_of(Path(path), os.environ)
        except ConfigError as error:
            raise BadConfig(str(error)) from None
        if (notice := state_files.find_server(state_dir)) is None:
            raise Unreachable(
                f"no server is running for {path}; start one with `nodeyard serve -c {path}`"
            )
        token = token or os.environ.get("NODEYARD_TOKEN") or state_files.read_token(state_dir)
        client = cls(notice.url, token, ca=notice.cert)
        client._transport.follow(partial(state_files.find_server, state_dir))
        return client

    @contextmanager
    def lease(
        self,
        nodes: str | Mapping[str, int],
        *,
        ttl: Duration = "5m",
        queue_timeout: Duration | None = None,
        priority: int | None = None,
        key: str | None = None,
        same_provider: bool = True,
        ssh_keys: Sequence[str] = (),
        metadata: Mapping[str, str] | None = None,
        host: str | None = None,
        name: str | None = None,
        fallbacks: Sequence[str | Mapping[str, int]] = (),
        on_wait: Callable[[Lease], None] | None = None,
        on_lost: Callable[[LeaseLost], None] | None = None,
        on_notice: Callable[[Node], None] | None = None,
    ) -> Iterator[ActiveLease]:
        """Wait for nodes, renew the lease in the background, and release it after the block.

        Raises LeaseFailed if it is never served. If it is lost meanwhile, that is logged as an
        error at once (or given to `on_lost`, on another thread), and the block ends in LeaseLost.
        After the loss of one node, the others are kept until the block ends. A provider's notice
        that it will take a node back is logged as a warning, or the node is given to `on_notice`.
        """
        granted = self.acquire(
            nodes,
            ttl=ttl,
            queue_timeout=queue_timeout,
            priority=priority,
            key=key,
            same_provider=same_provider,
            ssh_keys=ssh_keys,
            metadata=metadata,
            host=host,
            name=name,
            fallbacks=fallbacks,
            on_wait=on_wait,
        )
        active = ActiveLease(self, granted, on_lost, on_notice)
        server_is_away = False
        try:
            yield active
        except Unreachable:
            server_is_away = True
            raise
        finally:
            active._finish(wait=not server_is_away)
        active.check()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()
