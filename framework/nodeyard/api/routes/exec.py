"""The WebSocket route that runs a command on a node."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from nodeyard.api.permissions import User
from nodeyard.engine.state.errors import Refused
from nodeyard.services.jobs.attachment import Channel
from nodeyard.services.jobs.exec import ExecService
from nodeyard.util import limits

# Starlette raises RuntimeError when a socket is used after it has closed.
_CLOSED = (WebSocketDisconnect, RuntimeError)


def add_routes(router: APIRouter, commands: ExecService) -> None:
    # CheckedRoute does not cover WebSockets, so only `caller` checks the role here.
    @router.websocket("/v1/nodes/{node_id}/exec")
    async def run_command(caller: User, socket: WebSocket, node_id: str) -> None:
        """Run a command on a leased or held node, and relay its input and output."""
        await socket.accept()
        with suppress(*_CLOSED):
            await commands.serve(_WebSocketChannel(socket), node_id, caller)
            await socket.close()


class _WebSocketChannel(Channel):
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket

    async def send(self, message: bytes | dict[str, Any]) -> None:
        with suppress(*_CLOSED):
            if isinstance(message, bytes):
                await self._socket.send_bytes(message)
            else:
                await self._socket.send_json(message)

    async def receive(self) -> Any:
        message = await self._socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect(message["code"])
        if message.get("text") is None:
            return message["bytes"]
        try:
            return json.loads(message["text"])
        except (ValueError, RecursionError):
            raise Refused("malformed-json", "a text message must be JSON") from None

    async def finish(self, message: dict[str, Any]) -> None:
        await self._socket.send_json(message)
        # If the server closed first, the client's next write would fail and lose unread output.
        with suppress(TimeoutError):
            async with asyncio.timeout(limits.WAIT_SECONDS):
                while (await self._socket.receive())["type"] != "websocket.disconnect":
                    pass
