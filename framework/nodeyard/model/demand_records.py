"""What the engine has learned about a label. As in records.py, a new field needs a default."""

from dataclasses import dataclass, field


@dataclass(kw_only=True, slots=True)
class Demand:
    id: str
    """The label."""
    since: float
    hours: dict[int, int] = field(default_factory=dict)
    """How many nodes were asked for, by the number of hours from the epoch."""
    recent: float = 0.0
    """The nodes that were asked for, each counting less with age, as of `recent_at`."""
    recent_at: float = 0.0
    groups: list[int] = field(default_factory=list)
    """The sizes of the latest groups of nodes that were asked for together, oldest first."""
    boot_time: float | None = None
    margin: float = 0.0
    """The logarithm of a factor that cold starts raise and warm starts lower."""
    starts: int = 0
    """How many leases have been served while the pool was sizing itself."""
    warm_share: float = 0.0
    """The share of warm starts among the latest of them."""
