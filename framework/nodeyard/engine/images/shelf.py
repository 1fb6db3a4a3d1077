"""What the engine knows of one provider's images, and does not store."""

import math
from collections import Counter
from dataclasses import dataclass, field

from nodeyard.engine.calls import Call
from nodeyard.model.records import Upload


@dataclass(slots=True)
class Shelf:
    current: dict[str, Upload] = field(default_factory=dict)
    """By image, what new nodes boot."""
    stale: dict[str, None] = field(default_factory=dict)
    """The ids of unused nodes that have booted something else."""
    calls: dict[str, Call] = field(default_factory=dict)
    """By upload, its transfer or check that is under way."""
    check_errors: Counter[str] = field(default_factory=Counter)

    listed: dict[str, list[str]] = field(default_factory=dict)
    """By upload, the ids of the images that have its tags."""
    sightings: dict[str, int] = field(default_factory=dict)
    """By upload that has no record any more."""
    misses: Counter[str] = field(default_factory=Counter)
    visible_after: dict[str, float] = field(default_factory=dict)
    """By upload: a listing that begins later shows all that it made."""
    deleting_since: dict[str, float] = field(default_factory=dict)
    doubts: bool = False
    ended: float = -math.inf
    stirred: float = -math.inf

    def is_missing(self, upload: Upload) -> bool:
        return self.misses[upload.id] >= 2
