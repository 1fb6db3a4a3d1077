"""The WebSocket of a command, spoken as docs/reference/api.md describes it."""

import json
from contextlib import contextmanager

import pytest
from websockets.sync.client import connect

from tests.support.processes import PATIENCE, eventually, is_running


class Peer:
    def __init__(self, socket):
        self.socket = socket

    def send(self, message):
        self.socket.send(message if isinstance(message, bytes) else json.dumps(message))

    def next(self, pings=False):
        message = self.socket.recv(PATIENCE)
        message = message if isinstance(message, bytes) else json.loads(message)
        return self.next() if message == {"type": "ping"} and not pings else message

    def rest(self):
        """Return the rest of stdout, and the last message."""
        output = b""
        while isinstance(message := self.next(), bytes) or message["type"] == "ack":
            output += message[1:] if isinstance(message, bytes) else b""
        return output, message


@contextmanager
def talking(yard, node, **first):
    url, headers = f"ws{yard.url[4:]}/v1/nodes/{node}/exec", yard.http.headers
    login = {"Authorization": headers["Authorization"]}
    with connect(url, additional_headers=login, proxy=None, close_timeout=1) as socket:
        peer = Peer(socket)
        peer.send(first)
        yield peer


def sh(script):
    return ["sh", "-c", script]


def test_a_program_for_the_first_release_gets_exactly_the_messages_that_it_knows(served, node):
    script = 'read word; sleep 3.5; echo "$word $A"; cat; echo oops >&2; exit 7'
    with talking(served, node, command=sh(script), env={"A": "b"}) as peer:
        assert peer.next(pings=True) == {"type": "started"}
        peer.send(b"\0hello\n")
        assert [peer.next(pings=True) for _ in range(2)] == [{"type": "ack"}, b"\1hello b\n"]
        peer.send({"type": "eof"})
        assert [peer.next(), peer.next()] == [b"\2oops\n", {"type": "exit", "status": 7}]


def test_a_command_without_a_key_ends_with_its_connection(served, node):
    with talking(served, node, command=sh("echo $$; exec sleep 1000")) as peer:
        peer.next()
        pid = int(peer.next()[1:])
    eventually(lambda: not is_running(pid))


def test_a_job_is_resumed_where_its_client_left_off_and_starts_once(served, node):
    first = {"command": sh("echo once >> starts; echo abcdef; cat; cat starts"), "key": "k"}
    with talking(served, node, **first) as peer:
        started = peer.next()
        assert (started["durable"], started["input"], peer.next()) == (True, 0, b"\1abcdef\n")
        peer.send(b"\0in")
        assert {str(peer.next()) for _ in range(2)} == {str({"type": "ack"}), str(b"\1in")}

    with talking(served, node, **first, job=started["job"], received={"stdout": 3}) as peer:
        assert peer.next() == started | {"input": 2}
        peer.send(b"\0put\n")
        peer.send({"type": "eof"})
        output, last = peer.rest()
        assert (output, last["status"]) == (b"def\ninput\nonce\n", 0)
        peer.send({"type": "received", "stdout": 18, "stderr": 0})
    eventually(lambda: not list(served.state_dir.glob("drivers/local/spools/*/.*")))

    with talking(served, node, **first, received={"stdout": 18}) as peer:
        assert peer.next() == last
    with talking(served, node, **first) as peer:
        assert "exited with status 0, but its output is gone" in peer.next()["detail"]
    assert served.client.run(node, ["cat", "starts"]).stdout == b"once\n"


def test_a_new_connection_takes_a_job_over_from_one_that_does_not_read(served, node):
    first = {"command": ["seq", "3000000"], "key": "k"}
    with talking(served, node, **first) as stuck, talking(served, node, **first) as peer:
        assert peer.next()["type"] == "started"
        output, last = peer.rest()
        stuck.socket.close_socket()
    assert last.get("status") == 0, last
    assert output == b"".join(b"%d\n" % n for n in range(1, 3_000_001))


@pytest.mark.parametrize(
    ("first", "code", "cause"),
    [
        ({"command": ["true"], "key": "k", "job": "j-x-1"}, "not-found", "has no job j-x-1"),
        ({"command": ["true"], "timeout": "1s"}, "invalid-request", "only a command with a `key`"),
        ({"command": ["true"], "key": "k", "timeout": "soon"}, "invalid-request", "timeout: "),
        ({"command": ["sh"], "terminal": {"rows": 0}}, "invalid-request", "terminal: "),
        ({"command": ["\ud800"], "key": "k"}, "invalid-request", "not valid Unicode"),
        ({"connect": "example.invalid:22"}, "invalid-request", "connect: "),
        ({"connect": "ssh"}, "provider-failed", "have no SSH"),
    ],
)
def test_a_bad_first_message_is_refused_and_starts_nothing(served, node, first, code, cause):
    with talking(served, node, **first) as peer:
        refusal = peer.next()
    assert (refusal["code"], cause in refusal["detail"]) == (code, True), refusal
    assert not list(served.client.jobs(node=node))
