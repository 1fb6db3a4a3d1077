"""What a driver can tell about a provider without contacting it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nodeyard.sdk.amounts import Amounts
from nodeyard.sdk.field_docs import with_field_docs
from nodeyard.sdk.records import Variant


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True)
class Estimate:
    """What a provider's options alone say about its nodes."""

    variants: Mapping[str, Sequence[Variant]] = field(default_factory=dict)
    """The ways to make each label, best first. A label without variants has one, of any name."""
    limits: Amounts | None = None
    """The most that Nodeyard's nodes may use, or None if only the provider knows."""
    boot_time: float | None = None
    """The seconds from a launch until the node is ready."""
    delete_time: float | None = None
    """The seconds from a delete until the instance has gone."""
