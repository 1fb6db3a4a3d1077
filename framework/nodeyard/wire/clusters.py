"""The requests and responses of the routes for clusters."""

from typing import Annotated

from pydantic import Field

from nodeyard.sdk.options import NOT_BOOLEAN
from nodeyard.util import limits
from nodeyard.wire.base import Body, Page, Period, View


class ScaleRequest(Body):
    size: Annotated[int, Field(ge=0, le=limits.CLUSTER_SIZE), NOT_BOOLEAN]
    drain: bool = Field(False, description="Whether to remove busy hosts whose work can move.")
    timeout: Period = Field("10m", validate_default=True, description="The drain's deadline.")
    dry_run: bool = False


class ClusterHost(View):
    """A host of the cluster, or a worker that has not joined as a host yet."""

    name: str | None
    id: str | None
    instance_id: str | None
    addresses: list[str]
    node: str | None
    lease: str | None
    state: str = Field(
        description="launching, joining, serving, cordoning, draining, uncordoning, deleting, "
        "unknown, or foreign if it is not one of the cluster's nodes."
    )
    workloads: int | None = Field(description="How many workloads keep it busy. Null if unknown.")
    reason: str


class Cluster(View):
    name: str
    manager: str
    label: str | None = Field(description="The workers' label. Null if Nodeyard only advises.")
    min_size: int
    max_size: int
    autoscale: bool
    size: int | None = Field(description="The desired number of workers.")
    workers: int = Field(description="How many workers have joined and are not being deleted.")
    shortfall: int = Field(description="How many surplus workers cannot be removed yet.")
    changing: bool = Field(description="Whether a worker is being added or removed.")
    reason: str | None = Field(description="The problem that an operator should repair.")
    hosts: list[ClusterHost]


class Scaling(View):
    cluster: str
    size: int
    dry_run: bool = Field(description="Always true for a cluster on which Nodeyard only advises.")
    add: int
    remove: list[str] = Field(description="The names of the hosts to remove.")
    shortfall: int = Field(description="How many more hosts should be removed, but cannot be.")
    hosts: list[ClusterHost] = Field(description="Every host, with why it is removed or kept.")


class ClusterPage(Page[Cluster]): ...
