"""`nodeyard node forward`: local ports that lead to a node's, through the server."""

import re
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import NoReturn

from nodeyard.cli import output
from nodeyard.cli.failures import BadInput, Failure, interrupt_on_signals
from nodeyard.client import Client, NodeyardError, Unreachable
from nodeyard.util.text import quote
from nodeyard.wire import exec_channel

_CHECK_SECONDS = 2.0


def forward(client: Client, node_id: str, ports: Sequence[str]) -> NoReturn:
    """Serve connections until the node can no longer be used."""
    pairs = [_read_ports(text) for text in ports]
    node_id = _usable(client, node_id)
    interrupt_on_signals()
    with ExitStack() as opened:
        listeners = [opened.enter_context(_listen(local)) for local, _ in pairs]
        for listener, (_, remote) in zip(listeners, pairs, strict=True):
            arguments = (client, node_id, remote, listener)
            threading.Thread(target=_accept, args=arguments, daemon=True).start()
            local = listener.getsockname()[1]
            output.say(f"Forwarding 127.0.0.1:{local} to port {remote} of node {node_id}.")
        while True:
            time.sleep(_CHECK_SECONDS)
            with suppress(Unreachable):  # new connections work again once the server is back
                _usable(client, node_id)


def _read_ports(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(?:([0-9]{0,5}):)?([0-9]{1,5})", text)
    if found:
        remote = int(found[2])
        local = remote if found[1] is None else int(found[1] or 0)
        if local <= 65535 and 1 <= remote <= 65535:
            return local, remote
    ports = "with ports from 1 to 65535, or a LOCAL of 0 for any free port"
    raise BadInput(f"{quote(text)} is not LOCAL:REMOTE or PORT, {ports}")


def _usable(client: Client, node_id: str) -> str:
    node = client.get_node(node_id)
    if node.state not in ("in-use", "held"):
        raise Failure(f"node {node.id} is {node.state}: {node.reason}")
    return node.id


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise Failure(f"cannot listen on port {port}: {error.strerror}") from None


def _accept(client: Client, node_id: str, port: int, listener: socket.socket) -> None:
    while listener.fileno() >= 0:
        try:
            peer, _ = listener.accept()
        except OSError:  # such as too many open files, which passes
            time.sleep(0.1)
        else:
            threading.Thread(target=_relay, args=(client, node_id, port, peer), daemon=True).start()


def _relay(client: Client, node_id: str, port: int, peer: socket.socket) -> None:
    def chunks() -> Iterator[bytes]:
        while data := peer.recv(exec_channel.CHUNK_BYTES):
            yield data

    with peer, suppress(OSError):
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            with client.connect(node_id, port) as connection:
                connection.communicate(chunks(), peer.sendall, peer.sendall)
        except NodeyardError as error:
            output.remark(str(error))
        finally:
            peer.shutdown(socket.SHUT_RDWR)  # this frees the thread that reads it
