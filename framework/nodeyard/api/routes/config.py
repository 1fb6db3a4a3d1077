"""The route that reloads the config."""

from fastapi import APIRouter

from nodeyard.engine.state.errors import Refused
from nodeyard.runtime.reloading import Reloader
from nodeyard.wire import config as wire


def add_routes(router: APIRouter, reloader: Reloader, temporary: bool) -> None:
    @router.post("/v1/config/reload")
    async def reload_config(body: wire.ReloadRequest | None = None) -> wire.Reload:
        """Have the server read its config file again, and show what that changes."""
        if temporary:
            raise Refused("temporary-server", "this server is only for `nodeyard run`")
        dry_run = bool(body and body.dry_run)
        return wire.Reload.of(await reloader.reload(dry_run=dry_run), dry_run=dry_run)
