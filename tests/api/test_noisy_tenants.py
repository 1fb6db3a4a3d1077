"""One tenant's requests are limited, and another's are not affected. The server is real."""

import json
import socket
import threading
from contextlib import ExitStack, closing

import httpx
import pytest

from nodeyard.client import APIError, Client
from nodeyard.placement import solver
from nodeyard.placement.solver.budget import Meter
from nodeyard.testing import Server
from nodeyard.util import limits
from tests.support.processes import PATIENCE, eventually
from tests.support.stacks import lab, stack

TENANTS = {"slow": {"request-rate": "1/m"}, "red": {}, "blue": {}}


@pytest.fixture
def server():
    with Server({"providers": {"lab": lab()}, "tenants": TENANTS}) as running:
        running.secrets = {
            name: running.client.create_token(name, tenant=name).token for name in TENANTS
        }
        yield running


def as_user(server, tenant):
    headers = {"Authorization": f"Bearer {server.secrets[tenant]}"}
    return httpx.Client(base_url=server.url, headers=headers, trust_env=False, timeout=PATIENCE)


def test_past_its_rate_a_tenant_gets_429_but_can_still_keep_and_release_its_nodes(
    server, monkeypatch, caplog
):
    monkeypatch.setattr(limits, "BURST_SECONDS", 6000)
    with as_user(server, "slow") as slow, as_user(server, "blue") as blue:
        lease = slow.post("/v1/leases", json={"nodes": {"small": 1}, "ttl": "20s"}).json()["id"]
        eventually(lambda: server.client.get_lease(lease).state == "active")
        refusal = eventually(lambda: [r for r in [slow.get("/v1/whoami")] if r.is_error])[0]
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "1")
        assert refusal.json()["code"] == "too-many-requests"
        assert "the `request-rate` of tenant slow" in refusal.json()["detail"]
        assert "tenant slow is over its request-rate" in caplog.text
        assert blue.get("/v1/whoami").is_success
        eventually(lambda: slow.post(f"/v1/leases/{lease}/renew").is_success)
        assert slow.delete(f"/v1/leases/{lease}").is_success
        assert slow.delete(f"/v1/leases/{lease}").status_code == 429
    impatient = Client(server.url, server.secrets["slow"], patience=0)
    with impatient, pytest.raises(APIError, match="too many requests") as raised:
        impatient.whoami()
    assert raised.value.status == 429


def test_the_client_tries_again_after_a_429(server, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_REQUESTS", 0)
    with Client(server.url, server.secrets["red"]) as client:
        send, attempts = client._transport._send, []

        def counting(url, request):
            attempts.append(url)
            monkeypatch.setattr(limits, "OPEN_REQUESTS", 100 * (len(attempts) > 2))
            return send(url, request)

        monkeypatch.setattr(client._transport, "_send", counting)
        assert (client.whoami().name, len(attempts)) == ("red", 3)


def test_searches_are_limited_for_each_tenant_and_stop_when_their_caller_leaves(
    server, monkeypatch
):
    """A search for the stack `hard` goes on for as long as its budget says that it may."""
    running, solve = [], solver.solve

    def endless(problem, budget):
        if len(problem.members) == 3:
            running.append(meter := Meter(budget))
            while meter.within():
                threading.Event().wait(0.01)
            running.remove(meter)
        return solve(problem, budget)

    monkeypatch.setattr(solver, "solve", endless)
    monkeypatch.setattr(limits, "WAITING_SEARCHES", 0)
    hard = json.dumps({"stack": stack("hard", db=("small", 3)), "budget": "5m"}).encode()
    easy = {"stack": stack("easy", db=("small", 1)), "dry_run": True}
    head = f"POST /v1/stacks HTTP/1.1\r\nHost: x\r\nContent-Length: {len(hard)}\r\n"
    head += f"Authorization: Bearer {server.secrets['red']}\r\n\r\n"
    with as_user(server, "red") as red, as_user(server, "blue") as blue:
        with ExitStack() as callers:
            for _ in range(limits.SEARCHES):
                peer = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])))
                callers.enter_context(closing(peer)).sendall(head.encode() + hard)
            eventually(lambda: len(running) == limits.SEARCHES)
            refusal = red.post("/v1/stacks", json=easy)
            assert refusal.status_code == 429
            assert "placement searches has been reached for tenant red" in refusal.text
            assert blue.post("/v1/stacks", json=easy).is_success
        eventually(lambda: not running)
        eventually(lambda: red.post("/v1/stacks", json=easy).is_success)
    assert list(server.client.stacks()) == []
