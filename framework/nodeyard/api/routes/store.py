"""The routes that confirm a restored store, and promote a copy of a store."""

from fastapi import APIRouter

from nodeyard.runtime.loop import EngineLoop
from nodeyard.services import store
from nodeyard.wire import store as wire


def add_routes(router: APIRouter, engine: EngineLoop) -> None:
    @router.post("/v1/store/confirm")
    async def confirm_store(body: wire.ConfirmRequest | None = None) -> wire.Confirmation:
        """Confirm a restored store, so that its unrenewed leases and holds can expire again."""
        return await store.confirm(engine, body or wire.ConfirmRequest())

    @router.post("/v1/store/promote", status_code=204)
    async def promote_store(body: wire.PromoteRequest | None = None) -> None:
        """Declare that this server's store, which is a copy, is now the real one."""
        engine.promote(is_current=(body or wire.PromoteRequest()).current)
