"""An HTTP server on loopback that passes a driver's requests on to its cloud, or breaks them."""

import asyncio
import dataclasses
import http.client
import re
import ssl
import threading
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from functools import cached_property, partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

import h11

from nodeyard.testing.relay.error_replies import error_reply
from nodeyard.testing.relay.exchanges import (
    READ_BYTES,
    Exchange,
    Fault,
    Headers,
    header_in,
    without,
)
from nodeyard.testing.relay.traffic import Traffic

T = TypeVar("T")

_CHUNK_BYTES = 1 << 16
_HEAD_BYTES = 1 << 20
_BROKEN = (OSError, h11.ProtocolError)


class Relay:
    """Listens on one port for each origin that it is given. It speaks plain HTTP to the driver."""

    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self._addresses: dict[str, str] = {}
        self._servers: list[asyncio.Server] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="relay", daemon=True)
        self._thread.start()

    def in_front_of(self, url: str) -> str:
        """Return the URL at which the relay stands in for `url`. Only the origin differs."""
        parts = urlsplit(url)
        login, at, address = parts.netloc.rpartition("@")
        origin = f"{parts.scheme}://{address}"
        if origin not in self._addresses:
            server = self._run(asyncio.start_server(partial(self._accept, origin), "127.0.0.1", 0))
            self._servers.append(server)
            self._addresses[origin] = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        return parts._replace(scheme="http", netloc=login + at + self._addresses[origin]).geturl()

    def ask(self, model: Exchange, method: str, path: str, seconds: float) -> Exchange:
        """Send the kit's own request with the login of `model`. Its status is None if it fails."""
        headers = without(model.headers, "content-length", "transfer-encoding", "expect")
        exchange = Exchange(method, path, headers, origin=model.origin)

        async def fetch() -> None:
            async with asyncio.timeout(seconds), self._sent(exchange) as cloud:
                exchange.reply = await cloud.whole_body()

        with suppress(*_BROKEN):
            self._run(fetch())
        return exchange

    def close(self) -> None:
        async def stop() -> None:
            for server in self._servers:
                server.close()
            await asyncio.sleep(0)  # lets connections that were just accepted begin
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await asyncio.sleep(0)  # lets their sockets close

        self._run(stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _accept(
        self, origin: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        task = self._loop.create_task(self._serve(origin, _Peer(h11.SERVER, reader, writer)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, origin: str, driver: "_Peer") -> None:
        try:
            while isinstance(request := await driver.next_event(), h11.Request):
                if driver.http.they_are_waiting_for_100_continue:
                    await driver.send(h11.InformationalResponse(status_code=100, headers=[]))
                method, target = request.method.decode(), request.target.decode("latin-1")
                body = await driver.whole_body()
                exchange = Exchange(method, target, _headers_of(request), body, origin)
                self._traffic.admit(exchange)
                try:
                    await (self._break if exchange.fault else self._pass_on)(exchange, driver)
                finally:
                    exchange.ended.set()
                if (driver.http.our_state, driver.http.their_state) != (h11.DONE, h11.DONE):
                    break
                driver.http.start_next_cycle()
        except _BROKEN:
            pass  # the driver sees a closed connection, as it would without the relay
        finally:
            driver.writer.close()

    async def _break(self, exchange: Exchange, driver: "_Peer") -> None:
        if exchange.delivered:
            async with self._sent(exchange) as cloud:
                exchange.reply = await cloud.whole_body()
        exchange.ended.set()
        if exchange.fault is Fault.HANG:
            await driver.reader.read()  # until the driver gives up
        elif exchange.fault in (Fault.FAIL, Fault.THROTTLE):
            await driver.reply(*error_reply(exchange))

    async def _pass_on(self, exchange: Exchange, driver: "_Peer") -> None:
        if first := exchange.repeats:
            await driver.reply(200, without(first.reply_headers, "connection"), first.reply)
            return
        edit = self._traffic.current and self._traffic.current.edit_reply
        async with self._sent(exchange) as cloud:
            assert exchange.status
            status = exchange.status
            headers = [
                (name, self._relinked(value.encode("latin-1")).decode("latin-1"))
                for name, value in without(exchange.reply_headers, "keep-alive")
            ]
            if status == 101:
                await driver.send(h11.InformationalResponse(status_code=101, headers=_raw(headers)))
                await _join(driver, cloud)
                return
            headers = without(headers, "connection")
            if exchange.method == "HEAD" or status in (204, 304):
                await driver.reply(status, headers, b"")
            elif edit or header_in(headers, "content-length"):
                exchange.reply = await cloud.whole_body()
                body = self._relinked(edit(exchange) if edit else exchange.reply)
                headers = without(headers, "content-length", "transfer-encoding")
                await driver.reply(status, [*headers, ("Content-Length", str(len(body)))], body)
            else:  # it may be a stream that never ends
                await driver.send(_response(status, headers))
                async for chunk in cloud.body():
                    if len(exchange.reply) <= READ_BYTES:
                        exchange.reply += chunk
                    await driver.send(h11.Data(self._relinked(chunk)))
                await driver.send(h11.EndOfMessage())

    @asynccontextmanager
    async def _sent(self, exchange: Exchange) -> AsyncIterator["_Peer"]:
        """Send the request on a new connection, and yield that once the reply's head has come."""
        url, headers = urlsplit(exchange.origin), exchange.headers
        if not exchange.is_signed:
            # The kit reads replies, so it asks for them uncompressed.
            headers = [("Host", url.netloc), *without(headers, "host", "accept-encoding")]
        tls = self._tls if url.scheme == "https" else None
        try:
            port = url.port or (443 if tls else 80)
            cloud = _Peer(h11.CLIENT, *await asyncio.open_connection(url.hostname, port, ssl=tls))
        except OSError as error:
            exchange.delivered = False
            self._traffic.trouble = f"the relay could not reach {exchange.origin}: {error}"
            raise
        try:
            target = exchange.target.encode("latin-1")
            head = h11.Request(method=exchange.method, target=target, headers=_raw(headers))
            await cloud.send(head, h11.Data(exchange.body), h11.EndOfMessage())
            while exchange.status is None:
                reply = await cloud.next_event()
                if not isinstance(reply, h11.Response | h11.InformationalResponse):
                    raise ConnectionResetError
                if reply.status_code >= 200 or reply.status_code == 101:
                    exchange.status, exchange.reply_headers = reply.status_code, _headers_of(reply)
            yield cloud
        finally:
            cloud.writer.transport.abort()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    def _relinked(self, content: bytes) -> bytes:
        """Point the cloud's links to itself, such as to a next page, at the relay."""
        for origin, address in list(self._addresses.items()):
            link = re.escape(origin.encode()) + rb"(?![\w.:-])"
            content = re.sub(link, f"http://{address}".encode(), content)
        return content


@dataclasses.dataclass
class _Peer:
    """One end of an HTTP connection."""

    role: type[h11.CLIENT] | type[h11.SERVER]
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def __post_init__(self) -> None:
        self.http = h11.Connection(self.role, _HEAD_BYTES)

    async def next_event(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(_CHUNK_BYTES))
        return event

    async def body(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self.next_event(), h11.Data):
            yield bytes(event.data)

    async def whole_body(self) -> bytes:
        return b"".join([chunk async for chunk in self.body()])

    async def send(self, *events: h11.Event) -> None:
        self.writer.write(b"".join(self.http.send(event) or b"" for event in events))
        await self.writer.drain()

    async def reply(self, status: int, headers: Headers, body: bytes) -> None:
        await self.send(_response(status, headers), h11.Data(body), h11.EndOfMessage())


async def _join(driver: _Peer, cloud: _Peer) -> None:
    """Copy bytes both ways after an upgrade, until either side closes."""

    async def copy(source: _Peer, sink: _Peer) -> None:
        sink.writer.write(source.http.trailing_data[0])
        while data := await source.reader.read(_CHUNK_BYTES):
            sink.writer.write(data)
            await sink.writer.drain()

    copies = [asyncio.create_task(copy(*ends)) for ends in ((driver, cloud), (cloud, driver))]
    try:
        await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for each in copies:
            each.cancel()
        await asyncio.gather(*copies, return_exceptions=True)


def _response(status: int, headers: Headers) -> h11.Response:
    reason = http.client.responses.get(status, "")
    return h11.Response(status_code=status, headers=_raw(headers), reason=reason)


def _headers_of(message: h11.Request | h11.Response | h11.InformationalResponse) -> Headers:
    items = message.headers.raw_items()
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in items]


def _raw(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
