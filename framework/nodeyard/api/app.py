"""Assembling the routes and the middleware into the ASGI application."""

import threading
from typing import Any

from fastapi import APIRouter, FastAPI, Response
from fastapi.openapi.utils import get_openapi
from starlette.types import ASGIApp

from nodeyard import __version__
from nodeyard.api import problems
from nodeyard.api.checked_route import CheckedRoute
from nodeyard.api.page import data, files
from nodeyard.api.request_guard import RequestGuard
from nodeyard.api.request_limits import RequestLimits
from nodeyard.api.routes import (
    clusters,
    config,
    exec,
    hosts,
    images,
    jobs,
    leases,
    nodes,
    overview,
    providers,
    runners,
    stacks,
    store,
    tokens,
    usage,
)
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.runtime.loop import EngineLoop
from nodeyard.runtime.reloading import Reloader
from nodeyard.services.authentication import Authenticator
from nodeyard.services.clusters import ClusterService
from nodeyard.services.hosts import HostService
from nodeyard.services.images import ImageService
from nodeyard.services.jobs.exec import ExecService
from nodeyard.services.jobs.followers import Followers
from nodeyard.services.jobs.service import JobService
from nodeyard.services.leases import LeaseService
from nodeyard.services.nodes import NodeService
from nodeyard.services.providers import ProviderService
from nodeyard.services.runners.tasks import RunnerTasks
from nodeyard.services.stacks import StackService
from nodeyard.services.tokens import TokenService
from nodeyard.services.usage import UsageService
from nodeyard.services.webhooks import Webhooks
from nodeyard.wire.problem import Problem

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PROBLEM: dict[str, Any] = {
    "description": "A problem document.",
    "content": {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}
_OPENAPI: dict[str, Any] = {
    "responses": {"default": _PROBLEM},
    "generate_unique_id_function": lambda route: route.name,
}

# FastAPI changes the process's warning filters while it reads a route, so two servers in one
# process must not do that at once.
_READING_ROUTES = threading.Lock()


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Add the token scheme and the problem document, which FastAPI cannot infer."""
        if self.openapi_schema is None:
            with _READING_ROUTES:
                document = get_openapi(title=self.title, version=self.version, routes=self.routes)
            components = document["components"]
            components["schemas"]["Problem"] = Problem.model_json_schema()
            components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            for path, operations in document["paths"].items():
                for operation in operations.values():
                    operation["security"] = [{"token": []}] if path.startswith("/v1") else []
            self.openapi_schema = document
        return self.openapi_schema


def create_app(
    engine: EngineLoop, authenticator: Authenticator, reloader: Reloader, temporary: bool
) -> ASGIApp:
    followers = Followers(engine)
    if not temporary:  # jobs and undelivered events are left for the next server that stays
        followers.resume()
        webhooks = Webhooks(engine)
        webhooks.start()
        reloader.after_reload.append(webhooks.start)
        runner_tasks = RunnerTasks(engine, followers)
        runner_tasks.start()
        reloader.after_reload.append(runner_tasks.after_reload)
    with _READING_ROUTES:
        routes = create_routes(engine, authenticator, followers, reloader, temporary)
    return RequestGuard(routes, authenticator, RequestLimits(engine))


def create_routes(
    engine: EngineLoop,
    authenticator: Authenticator,
    followers: Followers,
    reloader: Reloader,
    temporary: bool,
) -> FastAPI:
    # FastAPI's documentation pages are off, since they load scripts from another site.
    app = _App(title="Nodeyard", version=__version__, docs_url=None, redoc_url=None, **_OPENAPI)
    app.exception_handlers.update(problems.HANDLERS)
    routers: list[APIRouter] = []

    def tagged(tag: str) -> APIRouter:
        """Start a group of routes that need a token. The OpenAPI document shows the tag."""
        routers.append(APIRouter(tags=[tag], route_class=CheckedRoute, **_OPENAPI))
        return routers[-1]

    leases.add_routes(tagged("leases"), LeaseService(engine, temporary))
    nodes.add_routes(tagged("nodes"), NodeService(engine))
    exec.add_routes(tagged("nodes"), ExecService(engine, followers))
    jobs.add_routes(tagged("jobs"), JobService(engine, followers))
    providers.add_routes(tagged("providers"), ProviderService(engine))
    hosts.add_routes(tagged("hosts"), HostService(engine))
    stacks.add_routes(tagged("stacks"), StackService(engine))
    clusters.add_routes(tagged("clusters"), ClusterService(engine))
    runners.add_routes(tagged("runners"), engine)
    images.add_routes(tagged("images"), ImageService(engine))
    overview.add_routes(tagged("overview"), engine)
    usage.add_routes(tagged("usage"), reports := UsageService(engine))
    config.add_routes(tagged("config"), reloader, temporary)
    store.add_routes(tagged("store"), engine)
    tokens.add_routes(tagged("access"), TokenService(engine), authenticator)
    data.add_routes(tagged("page"), engine, authenticator, reports)
    routers.append(public := APIRouter(include_in_schema=False))
    data.add_sign_in_route(public, authenticator)
    files.add_routes(public)
    for router in routers:
        # `include_router` would read each route again, during its first request.
        app.router.routes.extend(router.routes)

    @app.head("/healthz", include_in_schema=False)
    @app.get("/healthz", tags=["monitoring"])
    async def check_health() -> dict[str, str]:
        """Answer 200 while this server accepts requests, and 503 while it does not."""
        if engine.stopping or not engine.coordinator.available:
            raise Unavailable("this server is not accepting requests at the moment")
        return {"status": "ok"}

    @app.get("/metrics", tags=["monitoring"], response_class=Response)
    async def get_metrics() -> Response:
        """Show the server's metrics in Prometheus's text format."""
        return Response(engine.metrics.render(), media_type=_METRICS_TYPE)

    return app
