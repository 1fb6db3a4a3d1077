"""A bare HTTP client. httpx would add as much to each request as the floor takes."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit


class Throttled(RuntimeError):
    """The server answered with status 429."""


class Wire:
    """One connection, kept alive."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, token: str):
        self._reader, self._writer, self._token = reader, writer, token

    async def send(self, method: str, path: str, body: object = None) -> bytes:
        data = b"" if body is None else json.dumps(body).encode()
        head = f"{method} {path} HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {self._token}\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n"
        self._writer.write(head.encode() + data)
        answer = await self._reader.readuntil(b"\r\n\r\n")
        length = int(answer.partition(b"content-length:")[2].partition(b"\r")[0])
        content = await self._reader.readexactly(length)
        if answer.startswith(b"HTTP/1.1 429"):
            raise Throttled(f"{method} {path}: {content!r}")
        if not answer.startswith(b"HTTP/1.1 2"):
            raise RuntimeError(f"{method} {path}: {content!r}")
        return content

    async def ask(self, method: str, path: str, body: object = None) -> Any:
        return json.loads(await self.send(method, path, body))


@asynccontextmanager
async def connect(url: str, token: str) -> AsyncIterator[Wire]:
    address = urlsplit(url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    try:
        yield Wire(reader, writer, token)
    finally:
        writer.close()
