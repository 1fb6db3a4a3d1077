"""The requests and responses of the routes for providers."""

from pydantic import Field, model_validator

from nodeyard.wire.base import Amount, Body, Page, Reason, View


class PauseRequest(Body):
    reason: Reason = "an operator asked for it"


class PurgeRequest(Body):
    installation: str | None = Field(None, description="Required unless this is a dry run.")
    dry_run: bool = True
    nodes: list[str] | None = Field(
        None, description="The nodes that a dry run showed. Required unless this is a dry run."
    )

    @model_validator(mode="after")
    def _confirmed(self) -> "PurgeRequest":
        if not self.dry_run and (self.installation is None or self.nodes is None):
            raise ValueError("give the installation and the nodes that a dry run showed")
        return self


class Usage(View):
    """The use of one resource. Sizes are in bytes, and null means unlimited."""

    limit: Amount | None = Field(description="The limit that is set in Nodeyard's config.")
    provider_limit: Amount | None
    ours: Amount
    leaked: Amount
    foreign: Amount
    free: Amount | None


class ProviderLabel(View):
    cost: dict[str, Amount] | None
    quota: dict[str, Usage]
    reason: str | None = Field(
        description="Why the label cannot be launched now, apart from a lack of capacity."
    )
    last_failure: str | None = Field(description="Why its latest launch failed, if that is recent.")


class Provider(View):
    name: str
    driver: str | None
    priority: int
    state: str = Field(
        description="ok, starting, failing, rate-limited, paused, suspended, draining or missing."
    )
    healthy: bool = Field(description="Whether the last listing of its instances succeeded.")
    reason: str | None
    nodes: int
    leaks: int
    strays: int
    quota: dict[str, Usage]
    quota_error: str | None = Field(
        description="Why the quota could not be read. The last known quota is shown."
    )
    labels: dict[str, ProviderLabel]


class Leftover(View):
    installation: str
    node: str
    kind: str = Field(description="`instance`, or a kind of side resource.")
    id: str


class Purge(View):
    dry_run: bool
    done: bool = Field(description="Whether the provider no longer lists any of the items.")
    items: list[Leftover]


class ProviderPage(Page[Provider]): ...
