"""Fixtures that give a test a running Nodeyard.

pytest loads this module in every run, so the rest of Nodeyard is imported only on use.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from nodeyard.client import Client
    from nodeyard.testing import Server


@pytest.fixture
def nodeyard_config() -> Mapping[str, Any] | Path | None:
    """The server's config: a mapping, or a file. Override it; None is a fake provider."""
    return None


@pytest.fixture
def nodeyard_server(nodeyard_config: Mapping[str, Any] | Path | None) -> Iterator["Server"]:
    """A Nodeyard server of the test's own. What it launched is deleted after the test."""
    from nodeyard.testing import Server

    with Server(nodeyard_config) as server:
        yield server


@pytest.fixture
def nodeyard_client(nodeyard_server: "Server") -> "Client":
    """A client of `nodeyard_server`."""
    return nodeyard_server.client
