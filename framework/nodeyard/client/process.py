"""The client's end of the WebSocket that runs a command on a node."""

import json
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from nodeyard.client.errors import APIError, Unreachable
from nodeyard.client.transport import REPLY_SECONDS, Transport, segment
from nodeyard.client.trust import refuse_if_tls
from nodeyard.client.urls import proxy_for
from nodeyard.util import limits
from nodeyard.util.units import format_size
from nodeyard.wire import exec_channel

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection


@dataclass(frozen=True, kw_only=True)
class CommandResult:
    status: int
    """The exit status: 128 + N after signal N."""
    stdout: bytes
    stderr: bytes


class RemoteProcess:
    """A running command, from `Client.start`. Closing it kills the command if it still runs.

    One thread reads `output`. Another may `write`, and any may `signal`.
    """

    def __init__(
        self, transport: Transport, node_id: str, argv: Sequence[str], env: Mapping[str, str]
    ) -> None:
        # Imported here, so that commands which only make requests start sooner.
        from websockets.exceptions import InvalidStatus, WebSocketException
        from websockets.sync.client import connect

        if isinstance(argv, str):
            raise TypeError("a command is a list of arguments; for a shell, use ['sh', '-c', TEXT]")
        request = json.dumps({"command": list(argv), "env": dict(env)})
        if len(request) > limits.REQUEST_BYTES:
            limit = format_size(limits.REQUEST_BYTES)
            raise APIError("too-large", f"the command is larger than the limit of {limit}")
        self.status: int | None = None
        """The exit status, once `output` has ended."""
        self._window = threading.Semaphore(exec_channel.WINDOW)
        self._input_stopped = False
        self._socket_errors = (OSError, WebSocketException)
        path = f"/v1/nodes/{segment(node_id)}/exec"

        def open_socket(url: str) -> "ClientConnection":
            proxy, trust = proxy_for(url), transport.trust
            try:
                socket = opened.enter_context(
                    connect(
                        f"ws{url.removeprefix('http')}{path}",
                        additional_headers=transport.headers,
                        ssl=trust.context if url.startswith("https:") else None,
                        proxy=f"http://{proxy.netloc}" if proxy else None,
                        compression=None,
                        open_timeout=REPLY_SECONDS,
                        # Pongs queue behind unread output, so a slow reader must not time out.
                        ping_timeout=None,
                        close_timeout=1,
                    )
                )
            except self._socket_errors as error:
                if isinstance(error, InvalidStatus):
                    answer = error.response
                    transport.record_response(url, answer.status_code, bytes(answer.body))
                if not proxy and not isinstance(error, TimeoutError):
                    refuse_if_tls(url)
                raise trust.failure(url, error, proxied=bool(proxy)) from None
            transport.record_response(url)
            return socket

        with ExitStack() as opened:
            # Opening the socket is safe to repeat. The command is not, so it is sent once.
            self._socket = transport.with_failover(open_socket)
            self._send(request)
            self._receive()
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def output(self) -> Iterator[tuple[Literal["stdout", "stderr"], bytes]]:
        """Yield output as it comes, until the command ends. Raises APIError if its lease does."""
        try:
            while self.status is None:
                match self._receive():
                    case bytes(data):
                        yield "stdout" if data[:1] == exec_channel.STDOUT else "stderr", data[1:]
                    case {"type": "ack"}:
                        self._window.release()
                    case {"type": "exit", "status": status}:
                        self.status = status
        finally:
            if self.status is not None:
                self._stop_input()

    def write(self, data: bytes) -> None:
        """Send input. This blocks until the command takes it, so read `output` meanwhile."""
        for start in range(0, len(data), exec_channel.CHUNK_BYTES):
            self._window.acquire()
            if self._input_stopped:
                self._window.release()
                return
            self._send(exec_channel.STDIN + data[start : start + exec_channel.CHUNK_BYTES])

    def close_input(self) -> None:
        self._send(json.dumps({"type": "eof"}))

    def signal(self, number: int) -> None:
        self._send(json.dumps({"type": "signal", "signal": signal.Signals(number).name}))

    def communicate(
        self,
        chunks: Iterable[bytes],
        stdout: Callable[[bytes], object],
        stderr: Callable[[bytes], object],
    ) -> int:
        """Send `chunks` from another thread, pass the output on, and return the exit status."""
        failures: list[Exception] = []

        def feed() -> None:
            try:
                for chunk in chunks:
                    if self._input_stopped:
                        return
                    self.write(chunk)
            except Exception as error:
                # Kill the command, because an end of file would make partial input look complete.
                failures.append(error)
                self.signal(signal.SIGKILL)
            else:
                self.close_input()

        threading.Thread(target=feed, name="nodeyard-input", daemon=True).start()
        for stream, data in self.output():
            (stdout if stream == "stdout" else stderr)(data)
        if failures:
            raise failures[0]
        assert self.status is not None
        return self.status

    def close(self) -> None:
        self._stop_input()
        self._opened.close()

    def _stop_input(self) -> None:
        self._input_stopped = True
        self._window.release()

    def _send(self, message: str | bytes) -> None:
        with suppress(*self._socket_errors):  # the reader reports a lost connection
            self._socket.send(message)

    def _receive(self) -> Any:
        try:
            message = self._socket.recv()
        except self._socket_errors:
            raise Unreachable("the server went away while the command ran") from None
        if isinstance(message, bytes):
            return message
        answer = json.loads(message)
        if answer["type"] == "error":
            raise APIError(answer["code"], answer["detail"])
        return answer
