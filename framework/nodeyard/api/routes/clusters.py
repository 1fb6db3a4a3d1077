"""The routes for clusters."""

from fastapi import APIRouter

from nodeyard.api.parameters import Paged, Wait
from nodeyard.api.permissions import GlobalReader
from nodeyard.services.clusters import ClusterService
from nodeyard.wire import clusters as wire


def add_routes(router: APIRouter, clusters: ClusterService) -> None:
    @router.get("/v1/clusters")
    async def list_clusters(caller: GlobalReader, paging: Paged) -> wire.ClusterPage:
        """List the clusters, each with its hosts as they were last seen."""
        return clusters.page(paging)

    @router.get("/v1/clusters/{name}")
    async def get_cluster(caller: GlobalReader, name: str, wait: Wait = 0) -> wire.Cluster:
        """Show a cluster. `wait` delays the reply until the cluster is no longer changing."""
        return await clusters.get(name, wait)

    @router.post("/v1/clusters/{name}/scale")
    async def scale_cluster(name: str, body: wire.ScaleRequest) -> wire.Scaling:
        """Set a cluster's size, and return a plan made from a new listing of its hosts."""
        return await clusters.scale(name, body)
