"""What a forge reports to the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field

FAILED = "failed"


@dataclass(frozen=True, kw_only=True, slots=True)
class Build:
    """A workflow's job. It is called a build in the code, since Nodeyard has jobs of its own."""

    name: str | None = None
    repository: str | None = None
    url: str | None = None
    result: str | None = None
    """None while it runs. Of the results, only `FAILED` has a meaning for the engine."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Reading:
    """One complete look at a pool on its forge. Runners are given by name."""

    demand: int
    """How many builds wait for the pool or run in it."""
    builds: Mapping[str, Build] = field(default_factory=dict)
    """The builds that are known to have started or ended. A missing one means nothing."""
    online: Mapping[str, bool] | None = None
    """Whether each registered runner has connected, if the forge lists its runners."""
    fault: str | None = None
    """Something that keeps failing, although the rest of the reading is good."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Sighting:
    """The answer to a question about one runner."""

    is_registered: bool
    build: Build | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Signs:
    """What a runner's own output says."""

    has_connected: bool = False
    has_build: bool = False
    last_lines: str = ""
