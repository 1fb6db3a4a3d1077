"""The least that a lease could cost: an empty POST with a token, and one synced commit.

It has Nodeyard's web stack and store, and none of its engine. It prints its URL.
"""

import hmac
import itertools
import socket
import sys
from pathlib import Path

import uvloop
from fastapi import FastAPI, HTTPException, Request
from starlette.types import ASGIApp

from nodeyard.api.http.server import http_server
from nodeyard.store.base import Store
from nodeyard.store.sqlite import SQLiteStore


def application(store: Store, token: str) -> ASGIApp:
    routes, numbers = FastAPI(), itertools.count()

    @routes.post("/floor")
    async def commit(request: Request) -> None:
        if not hmac.compare_digest(request.headers["authorization"], f"Bearer {token}"):
            raise HTTPException(401)
        store.commit({f"floor/{next(numbers)}": "{}"})

    return routes


def main(directory: str, token: str) -> None:
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    app = application(SQLiteStore(Path(directory, "floor.db")), token)
    uvloop.run(http_server(app).serve([listener]))


if __name__ == "__main__":
    main(*sys.argv[1:])
