"""The least that a lease could cost: an empty POST with a token, and one synced commit.

It has Nodeyard's web stack and store, and none of its engine. It prints its URL.
"""

import hmac
import itertools
import socket
import sys
from pathlib import Path

import uvloop
from fastapi import FastAPI, HTTPException, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from nodeyard.api.serving import http_server
from nodeyard.store.base import Store
from nodeyard.store.sqlite import SQLiteStore


def application(store: Store, token: str) -> ASGIApp:
    """`/floor` is a route of FastAPI. `/bare` passes it by, as Nodeyard's lease routes do."""
    routes, numbers = FastAPI(), itertools.count()

    @routes.post("/floor")
    async def commit(request: Request) -> None:
        if not hmac.compare_digest(request.headers["authorization"], f"Bearer {token}"):
            raise HTTPException(401)
        store.commit({f"floor/{next(numbers)}": "{}"})

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == "/bare":
            await commit(Request(scope))
            await Response("null")(scope, receive, send)
        else:
            await routes(scope, receive, send)

    return app


def main(directory: str, token: str) -> None:
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    app = application(SQLiteStore(Path(directory, "floor.db")), token)
    uvloop.run(http_server(app).serve([listener]))


if __name__ == "__main__":
    main(*sys.argv[1:])
