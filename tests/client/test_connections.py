"""Connections, proxies and lost replies: a real server, behind a relay that we control."""

import base64
import select
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlsplit

import pytest

from nodeyard.client import APIError, Client, Unreachable
from nodeyard.client.transport import Transport
from nodeyard.client.urls import proxy_for
from tests.support.certificates import secure
from tests.support.processes import Yard


class Relay(socketserver.ThreadingTCPServer):
    """Passes all to one server. It is also a stand-in for a proxy, whatever host is asked for."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), None)
        self.target = ("127.0.0.1", urlsplit(target).port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.sockets, self.openings = [], []
        self.replies_to_lose = 0

    def finish_request(self, client, _):
        self.sockets.append(client)
        with socket.create_connection(self.target) as server, suppress(OSError):
            self.openings.append(opening := client.recv(1 << 16))
            if opening.startswith(b"CONNECT"):
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                server.sendall(opening)
            while data := (end := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                if end is server and self.replies_to_lose:
                    self.replies_to_lose -= 1
                    return
                (client if end is server else server).sendall(data)


@contextmanager
def relay_to(url):
    with Relay(url) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with closing(Yard(tmp_path_factory.mktemp("connections"))) as yard:
        yield yard.fake().start()


@pytest.fixture
def relay(shared):
    with relay_to(shared.url) as relay:
        yield relay


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def test_a_connection_is_kept_and_one_that_was_dropped_is_replaced(shared, relay, monkeypatch):
    monkeypatch.setattr("nodeyard.client.connections._IDLE_SECONDS", 1e6)
    with Client(relay.url, shared.token, patience=0) as client:
        assert client.whoami() == client.whoami()
        (kept,) = relay.sockets
        kept.shutdown(socket.SHUT_RDWR)
        assert client.whoami().name == "admin"
        assert len(relay.sockets) == 2
    with pytest.raises(RuntimeError, match="closed"):
        client.whoami()


def test_threads_get_their_own_answers(shared):
    keys = [f"thread-{number}" for number in range(64)]
    with ThreadPoolExecutor(8) as threads:
        leases = threads.map(lambda key: shared.client.create_lease("small", key=key), keys)
        assert [lease.key for lease in leases] == keys


def test_a_lease_whose_reply_is_lost_is_made_once(shared, relay):
    relay.replies_to_lose = 1
    with Client(relay.url, shared.token) as client:
        lease = client.create_lease("large")
        assert [each.id for each in client.leases() if "large" in each.requested] == [lease.id]
    assert not relay.replies_to_lose


def test_a_token_whose_reply_is_lost_is_not_asked_for_again(shared, relay):
    relay.replies_to_lose = 1
    with Client(relay.url, shared.token) as client:
        with pytest.raises(Unreachable, match="revoke it, and create it again"):
            client.create_token("lost", tenant="ci")
        assert [token.name for token in client.tokens()] == ["lost"]


def test_a_server_that_says_nothing_is_given_up_on():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        transport = Transport(f"127.0.0.1:{silent.getsockname()[1]}", None, None, 0)
        with pytest.raises(Unreachable, match="timed out"):
            transport.request("GET", "/v1/status", timeout=0.05)


def test_an_upload_that_is_refused_early_or_cannot_be_read_says_so(shared):
    def unreadable():
        yield b"half"
        raise ConnectionResetError("the disk's own fault")

    path = "/v1/images/none/versions"
    with closing(Transport(shared.url, shared.token, None, 0)) as transport:
        with pytest.raises(APIError, match="no image"):
            transport.request("PUT", path, body=lambda: (bytes(1 << 20) for _ in range(32)))
        with pytest.raises(OSError, match="own fault"):
            transport.request("PUT", path, body=unreadable)


def test_plain_requests_go_through_the_environments_proxy(shared, relay, monkeypatch):
    monkeypatch.setenv("http_proxy", relay.url.replace("//", "//me:p%40ss@"))
    with Client("http://yard.invalid:1", shared.token) as client:
        assert client.whoami().name == "admin"
    assert relay.openings[0].startswith(b"GET http://yard.invalid:1/v1/whoami ")
    assert b"Basic " + base64.b64encode(b"me:p@ss") in relay.openings[0]


def test_tls_goes_through_a_tunnel_that_never_sees_the_token(yard, monkeypatch):
    authority = secure(yard.local(), "DNS:yard.invalid")
    with relay_to(yard.start().url) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url)
        with (
            Client("https://yard.invalid", yard.token, ca=authority) as client,
            client.lease("small") as lease,
        ):
            assert lease.run(["echo", "hello"]).stdout == b"hello\n"
    assert len(proxy.openings) >= 2
    for opening in proxy.openings:
        assert opening.startswith(b"CONNECT yard.invalid:443 ")
        assert yard.token.encode() not in opening


def test_loopback_and_no_proxy_pass_the_proxy_by_and_a_bad_one_is_not_shown(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://me:hush@127.0.0.1:1")
    monkeypatch.setenv("no_proxy", ".inside.invalid,fd00::1")
    for host in ("127.0.0.1", "localhost", "[::1]", "yard.inside.invalid", "[fd00::1]"):
        assert proxy_for(f"https://{host}:8642") is None
    with pytest.raises(Unreachable, match="must look like http://") as refusal:
        proxy_for("https://yard.invalid")
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize(
    "url",
    ["ftp://x", "http://", "http://x:99999", "http://me:hush@x", "a b", "[::1", "a..b", "x?y"],
)
def test_a_malformed_url_is_refused(url):
    with pytest.raises(ValueError, match="looks like"):
        Client(url)
