"""The in-memory state of one provider's images. None of it is stored."""

import math
from collections import Counter
from dataclasses import dataclass, field

from nodeyard.engine.state.calls import AnyCall
from nodeyard.model.image_records import Upload


@dataclass(slots=True)
class ProviderImages:
    current: dict[str, Upload] = field(default_factory=dict)
    """By image name, the upload that new nodes boot."""
    stale: dict[str, None] = field(default_factory=dict)
    """The ids of unused nodes that booted an upload that is no longer current."""
    calls: dict[str, AnyCall] = field(default_factory=dict)
    """By upload id, the transfer or check that is running."""
    check_errors: Counter[str] = field(default_factory=Counter)

    listed: dict[str, list[str]] = field(default_factory=dict)
    """By upload id, the ids of the provider's images that are tagged with it."""
    sightings: dict[str, int] = field(default_factory=dict)
    """By the id of an upload that has no record, how many listings have shown it."""
    misses: Counter[str] = field(default_factory=Counter)
    visible_after: dict[str, float] = field(default_factory=dict)
    """By upload id, the time after which a listing is sure to show its images."""
    deleting_since: dict[str, float] = field(default_factory=dict)
    needs_recheck: bool = False
    ended: float = -math.inf
    last_activity: float = -math.inf

    def is_missing(self, upload: Upload) -> bool:
        return self.misses[upload.id] >= 2
