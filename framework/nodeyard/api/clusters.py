"""The routes for clusters."""

from functools import partial
from typing import Any

from fastapi import APIRouter

from nodeyard.api import clusterviews as views
from nodeyard.api.bodies import ScaleRequest
from nodeyard.api.parameters import DEFAULT_LIMIT, Cursor, Limit, Wait, page
from nodeyard.api.permissions import OVERSEERS, open_to
from nodeyard.api.routers import new_router
from nodeyard.engine.clusters import sizing, tending
from nodeyard.engine.errors import Refused
from nodeyard.engine.state import State
from nodeyard.runtime.service import Service, survey_of

_SURVEY_SECONDS = 120.0


def routes(service: Service) -> APIRouter:
    router = new_router("/clusters", "clusters")

    @router.get("", response_model=views.ClusterPage)
    @open_to(OVERSEERS)
    async def list_clusters(limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None) -> Any:
        """List clusters, each with its hosts as they were last seen."""
        state = service.state
        return page(
            enumerate(state.clusters.values()), partial(views.Cluster.of, state), limit, cursor
        )

    @router.get("/{name}")
    @open_to(OVERSEERS)
    async def get_cluster(name: str, wait: Wait = 0) -> views.Cluster:
        """Show a cluster. `wait` holds the reply until it is no longer changing."""
        await service.wait_until(
            survey_of(name), lambda state: not state.find_cluster(name).changing, wait
        )
        return views.Cluster.of(service.state, service.state.find_cluster(name))

    @router.post("/{name}/scale")
    async def scale_cluster(name: str, body: ScaleRequest) -> views.Scaling:
        """Set the size, and answer with the plan, made from a fresh look at the hosts."""

        def order(state: State) -> views.Scaling:
            drain_for = body.timeout if body.drain else None
            plan = sizing.order(state, name, body.size, drain_for=drain_for, dry_run=body.dry_run)
            return views.Scaling.of(state, state.clusters[name], body.size, plan, body.dry_run)

        await service.command(lambda state: tending.ask_for_survey(state, name))
        if not await service.wait_until(
            survey_of(name),
            lambda state: state.find_cluster(name).asked_after is None,
            _SURVEY_SECONDS,
        ):
            raise Refused("provider-failed", f"the manager of cluster {name} does not answer")
        return await service.command(order)

    return router
