"""Fixtures that give a test leased nodes, or a Nodeyard of its own.

pytest loads this module in every run, so the rest of Nodeyard is imported only on use.
"""

import os
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from nodeyard.client import ActiveLease, Client
    from nodeyard.testing import Server

_LEASED: "pytest.StashKey[tuple[Client, ActiveLease]]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    options = parser.getgroup("nodeyard")
    options.addoption(
        "--nodeyard-url",
        metavar="URL",
        help="The server to lease nodes from. Default: $NODEYARD_URL, then nodeyard_url.",
    )
    options.addoption(
        "--nodeyard-hold-for",
        metavar="DURATION",
        type=_duration,
        help="Keep the nodes of a failed test for this long, such as 1h.",
    )
    parser.addini("nodeyard_url", "The server to lease nodes from.")


def _duration(text: str) -> str:
    from argparse import ArgumentTypeError

    from nodeyard.util.units import parse_duration

    try:
        if not parse_duration(text):
            raise ValueError("it must be longer than 0s")
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    return text


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "nodeyard(nodes, **terms): what the fixture nodeyard_lease asks for: a label, or a count "
        "for each; and any keywords of Client.lease.",
    )


@pytest.fixture(scope="session")
def nodeyard_lease_client(pytestconfig: pytest.Config) -> Iterator["Client"]:
    """A client of the running server from which `nodeyard_lease` leases."""
    from nodeyard.client import Client

    url = (
        pytestconfig.getoption("nodeyard_url")
        or os.environ.get("NODEYARD_URL")
        or pytestconfig.getini("nodeyard_url")
    )
    with Client(url) as client:
        yield client


@pytest.fixture
def nodeyard_lease(
    request: pytest.FixtureRequest, nodeyard_lease_client: "Client"
) -> Iterator["ActiveLease"]:
    """The nodes that the test's `nodeyard` marker asks for. They are released after it."""
    from nodeyard.client import NodeyardError
    from nodeyard.util import limits
    from nodeyard.util.text import printable, shorten

    marker = request.node.get_closest_marker("nodeyard")
    if marker is None or not (marker.args or "nodes" in marker.kwargs):
        pytest.fail('nodeyard_lease needs a marker: @pytest.mark.nodeyard("LABEL")', pytrace=False)
    test = shorten(printable(request.node.nodeid), limits.METADATA_LENGTH)
    terms = {"ttl": "2m", **marker.kwargs}
    terms["metadata"] = {"test": test, **(terms.get("metadata") or {})}
    try:
        with nodeyard_lease_client.lease(*marker.args, **terms) as lease:
            request.node.stash[_LEASED] = (nodeyard_lease_client, lease)
            yield lease
    except NodeyardError as error:
        raise pytest.fail.Exception(f"nodeyard: {error}", pytrace=False) from None


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """Say which nodes a failed test had, and hold them if asked."""
    report = (yield).get_result()
    if _LEASED not in item.stash or not report.failed or report.when == "teardown":
        return
    from nodeyard.client import NodeyardError
    from nodeyard.client.hold_text import held_for

    client, lease = item.stash[_LEASED]
    lines = []
    for node in lease.nodes:
        line = f"lease {lease.id}: node {node.id} ({node.label} on {node.provider})"
        if duration := item.config.getoption("nodeyard_hold_for"):
            try:
                hold = client.hold_node(node.id, reason="a test failed on it", ttl=duration).hold
                assert hold
                line += f" {held_for(hold)}" + (f"; {hold.warning}" if hold.warning else "")
            except NodeyardError as error:
                line += f" could not be held: {error}"
        lines.append(line)
    report.sections.append(("nodeyard", "\n".join(lines)))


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
