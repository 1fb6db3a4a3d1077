"""Checking `nodeyard node forward` on any kind of node."""

import random
import re
import socket

from tests.support.processes import PATIENCE

# It prints its port, and echoes what one connection sends.
ECHO_SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
peer, _ = server.accept()
while data := peer.recv(65536):
    peer.sendall(data)
"""


def check_forward(yard, node, echo_server):
    """`echo_server` is a command that does what ECHO_SERVER does. The node's lease is released."""
    with yard.client.start(node, echo_server) as server:
        port = int(next(server.output())[1])
        forward = yard.spawn("node", "forward", node, f"0:{port}", "0:1")
        good, closed = (
            ("127.0.0.1", int(re.search(rb":(\d+) to port", forward.stdout.readline())[1]))
            for _ in range(2)
        )
        with socket.create_connection(closed, PATIENCE) as link:
            assert link.recv(1) == b""
        assert b"refused" in forward.stderr.readline()
        with socket.create_connection(good, PATIENCE) as link, link.makefile("rb") as replies:
            for message in (b"\x01", random.Random(1).randbytes(50_000), b"\x01"):
                link.sendall(message)
                assert replies.read(len(message)) == message
            yard.client.release(yard.client.get_node(node).lease)
            assert replies.read() == b""
    assert forward.wait(PATIENCE) == 1
