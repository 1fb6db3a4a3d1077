"""One HTTP server on loopback, which can be switched off or made to misbehave."""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

from tests.support.processes import reserve_port


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes

    def __post_init__(self):
        parts = urlsplit(self.target)
        self.path, self.query = parts.path, parse_qs(parts.query)

    def __str__(self):
        return f"{self.method} {self.path}"


@dataclass
class Response:
    status: int
    body: object
    """Text, or what is sent as JSON."""
    headers: dict = field(default_factory=dict)


class Server:
    def __init__(self, serve):
        self.requests = []
        self.meddle = lambda request, serve: serve()
        """Returns the Response, or None to hang up. `serve()` carries the request out."""
        self.tls = None
        self.closing = threading.Event()
        """For a request that hangs to wait on."""
        self._serve = serve
        # It keeps the port ours, and refusing, while the server is down.
        self._placeholder = reserve_port(0)
        self.port = self._placeholder.getsockname()[1]
        self._listener = None
        self.up()

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://{self.address}"

    def up(self):
        self._listener = reserve_port(self.port)
        self._listener.listen(128)
        self._accepting = threading.Thread(target=self._accept, args=[self._listener], daemon=True)
        self._accepting.start()

    def down(self):
        if listener := self._listener:
            self._listener = None
            listener.shutdown(socket.SHUT_RDWR)
            self._accepting.join()
            listener.close()

    def close(self):
        self.closing.set()
        self.down()
        self._placeholder.close()

    def answer(self, request):
        self.requests.append(request)
        return self.meddle(request, lambda: self._serve(self, request))

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._talk, args=listener.accept(), daemon=True).start()

    def _talk(self, connection, peer):
        with suppress(OSError), connection:
            secured = self.tls and self.tls.wrap_socket(connection, server_side=True)
            with secured or connection as stream:
                _Handler(stream, peer, self)


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        response = self.server.answer(Request(self.command, self.path, dict(self.headers), body))
        if response is None:
            return
        is_text = isinstance(response.body, str)
        content = (response.body if is_text else json.dumps(response.body)).encode()
        kind = "text/plain" if is_text else "application/json"
        headers = {"Content-Type": kind, "Content-Length": len(content)} | response.headers
        self.send_response(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_DELETE = do_PATCH = do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass
