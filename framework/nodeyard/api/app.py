"""The application: the routes, behind the guard."""

import threading
from typing import Any

from fastapi import APIRouter, FastAPI, Response
from fastapi.openapi.utils import get_openapi
from starlette.types import ASGIApp

from nodeyard import __version__
from nodeyard.api import (
    clusters,
    hosts,
    images,
    leases,
    nodes,
    overview,
    problems,
    providers,
    stacks,
    tokens,
)
from nodeyard.api.guard import Guard
from nodeyard.api.keyring import Keyring
from nodeyard.api.page import data, files
from nodeyard.api.routers import DESCRIPTION
from nodeyard.api.shortcut import Shortcut
from nodeyard.api.waiting import Waiting
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.runtime.service import Service

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# FastAPI changes the process's warning filters while it reads a route, so two servers in one
# process must not do that at once.
_READING_ROUTES = threading.Lock()


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Add what the guard and the error handlers do, which FastAPI cannot see."""
        if self.openapi_schema is None:
            with _READING_ROUTES:
                document = get_openapi(title=self.title, version=self.version, routes=self.routes)
            components = document["components"]
            components["schemas"]["Problem"] = problems.Problem.model_json_schema()
            components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            for path, operations in document["paths"].items():
                for operation in operations.values():
                    operation["security"] = [{"token": []}] if path.startswith("/v1") else []
            self.openapi_schema = document
        return self.openapi_schema


def create_app(service: Service, keyring: Keyring, temporary: bool = False) -> ASGIApp:
    desk = leases.Desk(service, temporary)
    with _READING_ROUTES:
        routes = create_routes(service, keyring, desk)
    return Guard(Waiting(Shortcut(routes, desk)), keyring)


def create_routes(service: Service, keyring: Keyring, desk: leases.Desk) -> FastAPI:
    app = _App(
        title="Nodeyard",
        version=__version__,
        # The documentation pages would load their scripts from another site.
        docs_url=None,
        redoc_url=None,
        **DESCRIPTION,
    )
    routers: list[APIRouter] = [
        leases.routes(service, desk),
        nodes.routes(service),
        providers.routes(service),
        hosts.routes(service),
        stacks.routes(service),
        clusters.routes(service),
        images.routes(service),
        overview.routes(service),
        tokens.routes(service, keyring),
        tokens.sign_in_route(keyring),
        data.routes(service, keyring),
        files.routes(),
    ]
    for router in routers:
        # `include_router` would read each route again, during its first request.
        app.router.routes.extend(router.routes)

    @app.head("/healthz", include_in_schema=False)
    @app.get("/healthz", tags=["monitoring"])
    async def check_health() -> dict[str, str]:
        """Answer 200 while this server takes requests."""
        if service.stopping or not service.coordinator.available:
            raise Unavailable("this server takes no requests at the moment")
        return {"status": "ok"}

    @app.get("/metrics", tags=["monitoring"], response_class=Response)
    async def get_metrics() -> Response:
        """Show the metrics, in Prometheus's text format."""
        return Response(service.metrics.render(), media_type=_METRICS_TYPE)

    problems.install(app)
    return app
