"""The client: finding the server. Its other methods are in `calls`."""

import os
from functools import partial
from pathlib import Path
from typing import Self

from nodeyard import statedir
from nodeyard.client.calls.access import _Access
from nodeyard.client.calls.clusters import _Clusters
from nodeyard.client.calls.hosts import _Hosts
from nodeyard.client.calls.images import _Images
from nodeyard.client.calls.leases import _Leases
from nodeyard.client.calls.nodes import _Nodes
from nodeyard.client.calls.overview import _Overview
from nodeyard.client.calls.providers import _Providers
from nodeyard.client.calls.stacks import _Stacks
from nodeyard.client.errors import BadConfig, Unreachable
from nodeyard.client.transport import Transport
from nodeyard.config.errors import ConfigError

_DEFAULT_URL = "http://127.0.0.1:8642"


class Client(_Leases, _Nodes, _Stacks, _Hosts, _Clusters, _Images, _Providers, _Overview, _Access):
    """Thread-safe. Use it in a `with` block, or `close` it.

    `url` may name several servers, with commas. It defaults to `NODEYARD_URL`, and then to this
    user's server on this machine. `token` defaults to `NODEYARD_TOKEN`. `ca` is a file of the
    certificates to trust; it defaults to `NODEYARD_CA`, and then to the system's authorities.
    When a server that has answered goes away, requests are repeated for `patience` seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca: str | os.PathLike[str] | None = None,
        patience: float = 30.0,
    ) -> None:
        url = url or os.environ.get("NODEYARD_URL")
        token = token or os.environ.get("NODEYARD_TOKEN")
        ca = ca or os.environ.get("NODEYARD_CA")
        locate = None
        if not url and (notice := statedir.find_server(state_dir := statedir.default_state_dir())):
            url, token, ca = notice.url, token or statedir.read_token(state_dir), notice.cert
            locate = partial(statedir.find_server, state_dir)
        self._transport = Transport(url or _DEFAULT_URL, token, Path(ca) if ca else None, patience)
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
        if (notice := statedir.find_server(state_dir)) is None:
            raise Unreachable(
                f"no server is running for {path}; start one with `nodeyard serve -c {path}`"
            )
        token = token or os.environ.get("NODEYARD_TOKEN") or statedir.read_token(state_dir)
        client = cls(notice.url, token, ca=notice.cert)
        client._transport.follow(partial(statedir.find_server, state_dir))
        return client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()
