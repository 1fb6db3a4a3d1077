"""The routes for runner pools."""

from fastapi import APIRouter

from nodeyard.api.parameters import Paged
from nodeyard.api.permissions import Anyone
from nodeyard.runtime.loop import EngineLoop
from nodeyard.services.runners import views
from nodeyard.wire import runners as wire


def add_routes(router: APIRouter, engine: EngineLoop) -> None:
    @router.get("/v1/runner-pools")
    async def list_runner_pools(caller: Anyone, paging: Paged) -> wire.RunnerPoolPage:
        """List the runner pools, each with its demand and its runners."""
        return views.page(engine.state, caller, paging)
