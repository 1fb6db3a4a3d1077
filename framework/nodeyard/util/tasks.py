"""Running several asyncio tasks until one of them ends."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

T = TypeVar("T")


async def first_of(work: Awaitable[T], *helpers: Awaitable[Any]) -> T:
    """Return the result of `work`. If a helper raises first, raise that. Cancel the rest."""
    main = asyncio.ensure_future(work)
    tasks = [main, *map(asyncio.ensure_future, helpers)]
    pending = set(tasks)
    try:
        while True:
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            if failures := [
                error for task in tasks if task in done and (error := task.exception())
            ]:
                raise failures[0]
            if main in done:
                return main.result()
    finally:
        for task in pending:
            if not task.cancel():
                task.exception()  # or asyncio would log it
