"""The requests and responses of the routes for a restored or copied store."""

from pydantic import Field

from nodeyard.wire.base import Body, Period, View
from nodeyard.wire.leases import Lease
from nodeyard.wire.nodes import Node


class ConfirmRequest(Body):
    grace: Period = Field(
        "1h", validate_default=True, description="The least time before any of them expires."
    )
    dry_run: bool = False


class PromoteRequest(Body):
    current: bool = Field(
        False, description="Whether the original server has not run since the copy was made."
    )


class Confirmation(View):
    dry_run: bool
    leases: list[Lease]
    held_nodes: list[Node]
