"""The application: the routes, behind the guard."""

from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Response
from fastapi.openapi.utils import get_openapi

from nodeyard import __version__
from nodeyard.api import clusters, images, leases, nodes, overview, problems, providers
from nodeyard.api.guard import Guard
from nodeyard.api.parameters import refuse_unknown_parameters
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.runtime.service import Service

_PROBLEM: dict[str, Any] = {
    "description": "A problem document.",
    "content": {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Add what the guard and the error handlers do, which FastAPI cannot see."""
        if self.openapi_schema is None:
            document = get_openapi(title=self.title, version=self.version, routes=self.routes)
            components = document["components"]
            components["schemas"]["Problem"] = problems.Problem.model_json_schema()
            components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            for path, operations in document["paths"].items():
                for operation in operations.values():
                    operation["security"] = [{"token": []}] if path.startswith("/v1") else []
            self.openapi_schema = document
        return self.openapi_schema


def create_app(service: Service, token: str, temporary: bool = False) -> FastAPI:
    app = _App(
        title="Nodeyard",
        version=__version__,
        # The documentation pages would load their scripts from another site.
        docs_url=None,
        redoc_url=None,
        responses={"default": _PROBLEM},
        generate_unique_id_function=lambda route: route.name,
    )
    routers: list[APIRouter] = [
        leases.routes(service, temporary),
        nodes.routes(service),
        providers.routes(service),
        clusters.routes(service),
        images.routes(service),
        overview.routes(service),
    ]
    for router in routers:
        app.include_router(router, prefix="/v1", dependencies=[Depends(refuse_unknown_parameters)])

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
    app.add_middleware(Guard, token=token)
    return app
