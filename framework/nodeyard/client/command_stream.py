"""The messages to and from one command, over as many connections as it takes."""

import json
import logging
import threading
from collections import deque
from functools import partial
from typing import Any

from nodeyard.client.errors import APIError, NodeyardError, ReplyLost, Unreachable
from nodeyard.client.exec_socket import ExecSocket
from nodeyard.client.transport import Transport
from nodeyard.util import limits
from nodeyard.util.units import format_size
from nodeyard.wire import exec_channel

log = logging.getLogger("nodeyard.client")

_SILENCE_SECONDS = 5 * exec_channel.PING_SECONDS
_ACKNOWLEDGE_BYTES = 1 << 20
_STREAMS = {exec_channel.STDOUT: "stdout", exec_channel.STDERR: "stderr"}

Message = dict[str, Any]


class CommandStream:
    """One thread calls `receive`, another may `write`, and any may call the other methods.

    If the request has a `key`, the command is a job. A background thread then tells the server that
    this client is still there, and connects again when a durable job's connection breaks.
    """

    def __init__(self, transport: Transport, node_id: str, request: Message) -> None:
        if len(json.dumps(request)) > limits.REQUEST_BYTES - 200:
            limit = format_size(limits.REQUEST_BYTES)
            raise APIError("too-large", f"the command is larger than the limit of {limit}")
        self._transport, self._node_id, self._request = transport, node_id, request
        self._changed = threading.Condition()
        self._ordering = threading.Lock()
        """Keeps input in order, also while it is being sent again."""
        self._received = {"stdout": 0, "stderr": 0}
        self._unreported = 0
        self._input: deque[bytes] = deque()
        """The input that the server has not acknowledged."""
        self._input_offset = 0
        self._has_input_ended = self._is_over = False
        self._unsent: list[Message] = []
        self._last: Message | NodeyardError | None = None
        """What a new connection has brought in place of `started`."""
        self.started: Message = {}
        self._socket: ExecSocket | None = None
        self._start()
        if self.started.get("job"):
            threading.Thread(target=self._keep_alive, name="nodeyard-job", daemon=True).start()

    @property
    def is_connected(self) -> bool:
        return self._socket is not None

    @property
    def is_over(self) -> bool:
        return self._is_over

    def receive(self) -> tuple[str, bytes] | Message:
        """Return the next output, notice or exit status. Raises NodeyardError."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._socket or self._last)
                socket, last = self._socket, self._last
            if socket is None:
                assert last
                return _checked(last)
            try:
                message = socket.receive(_SILENCE_SECONDS if self.started.get("durable") else None)
            except ReplyLost as error:
                if not self.started.get("durable") or self._is_over:
                    raise Unreachable(str(error)) from None
                self._drop(socket)
            else:
                if taken := self._take(socket, message):
                    return taken

    def write(self, chunk: bytes) -> bool:
        """Send input, after waiting for room in the window. Return False if it is not wanted."""
        with self._changed:
            self._changed.wait_for(lambda: len(self._input) < exec_channel.WINDOW or self._is_over)
            if self._is_over:
                return False
        with self._ordering:
            with self._changed:
                self._input.append(chunk)
            self._send(exec_channel.STDIN + chunk)
        return True

    def close_input(self) -> None:
        with self._ordering:
            if not self._has_input_ended:
                self._has_input_ended = True
                self._send({"type": "eof"})

    def send(self, message: Message) -> None:
        """Send a message now, or once there is a connection again."""
        while not self._send(message) and self.started.get("durable"):
            with self._changed:
                if self._socket is None or self._is_over:
                    self._unsent.append(message)
                    return

    def stop_input(self) -> None:
        with self._changed:
            self._is_over = True
            self._changed.notify_all()

    def close(self, *, cancel: bool) -> None:
        """A plain command ends with its connection. A job must be cancelled."""
        with self._changed:
            socket, self._socket, self._is_over = self._socket, None, True
            self._last = self._last or Unreachable("the command was closed")
            self._changed.notify_all()
        if socket:
            if cancel and self.started.get("job"):
                socket.send({"type": "cancel"})
            socket.close()

    def _start(self) -> None:
        transport, attempt = self._transport, partial(self._attach, self._request)
        try:
            socket, answer = transport.with_failover(attempt, once=True)
        except ReplyLost as error:
            if "key" not in self._request:  # without one, it could run twice
                raise Unreachable(str(error)) from None
            socket, answer = transport.with_failover(attempt, transport.reconnect_timeout)
        if answer["type"] == "started":
            self._socket, self.started = socket, answer
        else:  # an error, or the status of a job that an earlier attempt ran, with no output
            socket.close()
            self._last = _checked(answer)

    def _attach(self, request: Message, url: str) -> tuple[ExecSocket, Message]:
        if self._is_over:
            raise NodeyardError("the command was closed")
        socket = ExecSocket(self._transport, url, self.started.get("node", self._node_id))
        try:
            socket.send(request)
            answer = socket.receive(_SILENCE_SECONDS if "key" in request else None)
            while answer["type"] == "ping":
                answer = socket.receive(_SILENCE_SECONDS)
        except BaseException:
            socket.abort()
            raise
        return socket, answer

    def _take(self, socket: ExecSocket, message: Any) -> tuple[str, bytes] | Message | None:
        """Count a message, unless its connection has been replaced, whose successor repeats it."""
        with self._changed:
            if socket is not self._socket:
                return None
            if isinstance(message, bytes):
                stream, data = _STREAMS[message[:1]], message[1:]
                self._received[stream] += len(data)
                self._unreported += len(data)
            elif message["type"] == "ack":
                self._input_offset += len(self._input.popleft())
                self._changed.notify_all()
        if isinstance(message, bytes):
            if self._unreported >= _ACKNOWLEDGE_BYTES:
                self._report()
            return stream, data
        if message["type"] == "exit":
            self._report()
        return _checked(message) if message["type"] in ("exit", "error", "notice") else None

    def _report(self) -> None:
        if self.started.get("job"):
            with self._changed:
                message, self._unreported = {"type": "received", **self._received}, 0
            self._send(message)

    def _send(self, message: bytes | Message) -> bool:
        if (socket := self._socket) is None:
            return False
        if not (is_sent := socket.send(message)) and self.started.get("durable"):
            self._drop(socket)
        return is_sent

    def _drop(self, socket: ExecSocket) -> None:
        with self._changed:
            if socket is not self._socket or self._is_over:
                return
            self._socket = None
            self._changed.notify_all()
        socket.abort()

    def _keep_alive(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._is_over or not self._socket, exec_channel.PING_SECONDS
                )
                if self._is_over or self._last:
                    return
            if self._socket:
                self._report()
            else:
                self._reconnect()

    def _reconnect(self) -> None:
        job = self.started["job"]
        request = self._request | {"job": job, "received": dict(self._received)}
        slow = threading.Timer(
            _SILENCE_SECONDS / 3,
            log.warning,
            ["the server is out of reach, but job %s goes on; waiting to attach to it again", job],
        )
        slow.daemon = True
        slow.start()
        answer: Message | NodeyardError
        try:
            patience = self._transport.reconnect_timeout
            socket, answer = self._transport.with_failover(partial(self._attach, request), patience)
            if answer["type"] == "started":
                self._resume(socket, answer["input"])
                return
            socket.close()
        except Unreachable as error:
            answer = Unreachable(f"the result of job {job} is unknown: {error}")
        except NodeyardError as error:
            answer = error
        finally:
            slow.cancel()
        with self._changed:
            self._last = self._last or answer
            self._changed.notify_all()

    def _resume(self, socket: ExecSocket, stored: int) -> None:
        """Go on with a new connection. The node already has `stored` bytes of the input."""
        with self._ordering:
            with self._changed:
                while self._input and self._input_offset < stored:
                    self._input_offset += len(self._input.popleft())
                messages: list[Message | bytes]
                messages = [*self._unsent, *(exec_channel.STDIN + chunk for chunk in self._input)]
                is_closed, self._unsent = self._last is not None, []
                self._socket = None if is_closed else socket
                self._changed.notify_all()
            if is_closed:
                socket.send({"type": "cancel"})
                socket.close()
                return
            for message in messages:
                self._send(message)
            if self._has_input_ended:
                self._send({"type": "eof"})


def _checked(last: Message | NodeyardError) -> Message:
    if isinstance(last, NodeyardError):
        raise last
    if last["type"] == "error":
        raise APIError(last["code"], last["detail"])
    return last
