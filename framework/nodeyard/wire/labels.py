"""The responses of the route for labels."""

from pydantic import Field

from nodeyard.wire.base import Amount, Page, View

_AVAILABLE = "How many nodes the caller could get without waiting. Null means no known limit."


class LabelSource(View):
    provider: str
    cost: dict[str, Amount] | None = Field(description="The size of one node on this provider.")
    price: float | None = Field(description="What one node of its best variant costs for an hour.")
    variants: list[str] = Field(description="The ways in which it is made here, best first.")
    image: str | None = Field(description="The image that it boots, if Nodeyard manages that.")
    warm: int
    available: int | None = Field(description=_AVAILABLE)
    reason: str | None = Field(description="Why none is available.")


class Label(View):
    name: str
    description: str | None
    warm: int = Field(description="How many nodes are ready, and need no boot.")
    available: int | None = Field(description=_AVAILABLE)
    providers: list[LabelSource]


class LabelPage(Page[Label]): ...
