"""What a standby says of the leader. tests/lab/web has real replicas in a browser."""

import asyncio
import socket
from types import SimpleNamespace

import httpx
import pytest

from nodeyard.api.page.standby import Standby
from nodeyard.server import _url_for_others
from nodeyard.store.base import Leader


@pytest.mark.parametrize(
    ("listen", "host"),
    [
        ("0.0.0.0:80", socket.gethostname()),
        ("[::]:80", socket.gethostname()),
        ("127.0.0.1:80", "127.0.0.1"),
    ],
)
def test_a_server_on_every_address_is_known_by_its_machines_name(listen, host):
    config = SimpleNamespace(settings=SimpleNamespace(listen=listen))
    assert _url_for_others(config, "https://127.0.0.1:80") == f"https://{host}:80"


def test_a_restarted_leader_does_not_send_a_browser_to_itself():
    url = "http://127.0.0.1:80"
    transport = httpx.ASGITransport(Standby(Leader(url=url), lambda: Leader(pid=1, url=url)))
    reply = asyncio.run(httpx.AsyncClient(transport=transport).get(f"{url}/page/leader"))
    assert reply.json() == {"leader": None}
