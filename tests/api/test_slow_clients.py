"""Slow, vanishing and numerous clients, against a real server with small limits."""

import select
import socket
from contextlib import ExitStack, suppress

import httpx
import pytest

from nodeyard.testing import Server
from nodeyard.util import limits
from tests.support.processes import PATIENCE, eventually

pytestmark = pytest.mark.slow

FULL = {"driver": "fake", "limits": {"instances": 1}, "labels": {"small": {}}}


class Crowd:
    def __init__(self, server, opened):
        self.server, self._opened = server, opened
        self.holder = server.client.acquire("small")
        self.pending = server.client.create_lease("small").id
        http = httpx.Client(base_url=server.url, trust_env=False, timeout=PATIENCE)
        self.http = opened.enter_context(http)
        self.http.headers["Authorization"] = f"Bearer {server.token}"

    def connect(self):
        address = ("127.0.0.1", int(self.server.url.rpartition(":")[2]))
        return self._opened.enter_context(socket.create_connection(address, PATIENCE))

    def head(self, line, *more):
        lines = (f"{line} HTTP/1.1", "Host: x", f"Authorization: Bearer {self.server.token}", *more)
        return "\r\n".join((*lines, "", "")).encode()

    def waiter(self):
        peer = self.connect()
        peer.sendall(self.head(f"GET /v1/leases/{self.pending}?wait=3000"))
        return peer

    def may_wait(self):
        return self.http.get(f"/v1/leases/{self.pending}?wait=0").status_code == 200


@pytest.fixture(scope="module")
def server():
    with Server({"providers": {"p": FULL}}) as running:
        yield running


@pytest.fixture
def crowd(server):
    with ExitStack() as opened:
        found = Crowd(server, opened)
        yield found
    for lease_id in (found.pending, found.holder.id):
        server.client.release(lease_id)


def is_dropped(peer):
    with suppress(ConnectionError):
        while peer.recv(1 << 20):
            pass
    return True


def test_waiters_are_limited_and_those_that_vanish_free_their_place(crowd, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_REQUESTS", 10)
    other = crowd.server.client.create_token("other", tenant="blue").token
    peers = [crowd.waiter() for _ in range(5)]
    eventually(lambda: not crowd.may_wait() or peers.append(crowd.waiter()))
    refusal = crowd.http.get("/v1/status")
    assert (refusal.status_code, refusal.json()["code"]) == (429, "too-many-requests")
    assert "open requests has been reached for the admins, at 5" in refusal.text
    assert crowd.http.get("/v1/status", headers={"Authorization": f"Bearer {other}"}).is_success
    for peer in peers:
        peer.close()
    eventually(crowd.may_wait)


def test_a_waiter_that_sent_a_large_body_frees_its_place_too(crowd, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_REQUESTS", 4)
    body = b'{"nodes": {"small": 1}, "key": "large"}'.ljust(100_000)
    eventually(crowd.may_wait)
    peer = crowd.connect()
    peer.sendall(crowd.head("POST /v1/leases?wait=3000", f"Content-Length: {len(body)}") + body)
    (lease,) = eventually(lambda: [e for e in crowd.server.client.leases() if e.key == "large"])
    monkeypatch.setattr(limits, "OPEN_REQUESTS", 2)
    assert not crowd.may_wait()
    peer.close()
    eventually(crowd.may_wait)
    crowd.server.client.release(lease.id)


def test_a_lease_is_made_though_its_client_vanishes_while_it_waits(crowd):
    body = b'{"nodes": {"small": 1}, "key": "gone"}'
    peer = crowd.connect()
    peer.sendall(crowd.head("POST /v1/leases?wait=3000", f"Content-Length: {len(body)}") + body)
    (lease,) = eventually(lambda: [e for e in crowd.server.client.leases() if e.key == "gone"])
    peer.close()
    assert crowd.server.client.release(lease.id).reason == "cancelled"


def test_clients_that_stall_are_dropped_and_one_that_waits_is_not(crowd, monkeypatch):
    monkeypatch.setattr(limits, "CLIENT_SECONDS", 2)
    waiter, request = crowd.waiter(), crowd.head("POST /v1/leases", "Content-Length: 100") + b"{"
    stalled = {sent: crowd.connect() for sent in (b"", request[:20], request)}
    for sent, peer in stalled.items():
        peer.sendall(sent)
    assert all(map(is_dropped, stalled.values()))
    crowd.server.client.release(crowd.holder.id)
    assert waiter.recv(100).startswith(b"HTTP/1.1 200")


def test_a_client_that_reads_no_replies_is_dropped(crowd, monkeypatch):
    monkeypatch.setattr(limits, "CLIENT_SECONDS", 1)
    monkeypatch.setattr(limits, "PIPELINED", 1000)
    peer = crowd.connect()
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    peer.sendall(crowd.head("GET /openapi.json") * 300)

    def was_reset():
        try:
            peer.send(b"\r\n")
        except ConnectionError:
            return True

    eventually(was_reset)


def test_headers_that_never_end_are_cut_off(crowd, monkeypatch):
    monkeypatch.setattr(limits, "CLIENT_SECONDS", 3600)
    for end in (b"", b"\r\n\r\n"):
        peer = crowd.connect()
        peer.sendall(b"GET /healthz HTTP/1.1\r\nX: " + b"x" * limits.HEAD_BYTES + end)
        assert is_dropped(peer)


def test_requests_may_be_sent_ahead_but_only_so_many(crowd, monkeypatch):
    monkeypatch.setattr(limits, "CLIENT_SECONDS", 3600)
    peer, request = crowd.connect(), crowd.head("GET /healthz")
    peer.sendall(request * 20 + crowd.head("GET /healthz", "Connection: close"))
    with peer.makefile("rb") as replies:
        assert replies.read().count(b"200 OK") == 21
    peer = crowd.waiter()
    peer.sendall(request * 2 * limits.PIPELINED)
    assert is_dropped(peer)


def test_an_offer_of_http2_is_declined_and_the_body_is_read(crowd):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AA"}
    for ttl in (300, 400):
        path = f"/v1/leases/{crowd.holder.id}/renew"
        reply = crowd.http.post(path, json={"ttl": f"{ttl}s"}, headers=offer)
        assert reply.json()["ttl_seconds"] == ttl


def test_idle_connections_give_way_to_new_ones_and_waiting_ones_do_not(crowd, monkeypatch):
    waiter = crowd.waiter()
    assert crowd.may_wait()
    monkeypatch.setattr(limits, "CONNECTIONS", 5)
    peers = [crowd.connect() for _ in range(20)]
    peers[-1].sendall(crowd.head("GET /healthz"))
    assert peers[-1].recv(100).startswith(b"HTTP/1.1 200")
    eventually(lambda: len(select.select(peers[:-1], [], [], 0)[0]) >= 15)
    monkeypatch.undo()
    crowd.server.client.release(crowd.holder.id)
    assert waiter.recv(100).startswith(b"HTTP/1.1 200")


def test_bodies_that_never_end_share_one_budget(crowd, monkeypatch):
    monkeypatch.setattr(limits, "ARRIVING_BYTES", 1000)
    peer = crowd.connect()
    peer.sendall(crowd.head("POST /v1/leases", "Content-Length: 5000") + b" " * 2000)
    assert peer.recv(100).startswith(b"HTTP/1.1 429")
    assert crowd.server.client.renew(crowd.holder.id).state == "active"
