"""The stored records of runner pools. As in records.py, a new field needs a default."""

import enum
from dataclasses import dataclass, field

from nodeyard.forges.facts import Build


class RunnerState(enum.StrEnum):
    WAITING = "waiting"
    REGISTERING = "registering"
    STARTING = "starting"
    IDLE = "idle"
    BUSY = "busy"
    REMOVING = "removing"


class Step(enum.StrEnum):
    """A call that the server is to make for a runner. Reporting its result ends the step."""

    REGISTER = "register"
    REMOVE = "remove"
    LOOK_UP = "look-up"
    CHECK_OUTPUT = "check-output"


@dataclass(kw_only=True, slots=True)
class RunnerPoolRecord:
    id: str
    """Its name and a digest of its place on the forge. A pool that moves is thus a new pool."""
    name: str
    forge: str
    url: str
    tenant: str
    longest_job: float | None = None
    hold_on_failure: float | None = None
    """These two settings still apply to running jobs after the pool has left the config."""
    memo: dict[str, str] = field(default_factory=dict)
    """The ids of what it has on the forge, such as a scale set."""


@dataclass(kw_only=True, slots=True)
class Runner:
    """A CI runner that takes one build. Its credential is never stored."""

    id: str
    """The id of its lease."""
    pool: str
    name: str
    recipe: str = ""
    """A digest of the pool's settings. An idle runner with other settings is replaced."""
    state: RunnerState
    reason: str
    created_at: float
    step: Step | None = None
    forge_id: str | None = None
    job: str | None = None
    build: Build | None = None
    is_unregistered: bool = False
    """Whether the forge has confirmed its removal."""
    is_overdue: bool = False
    """Whether its node is to be released even if its program still runs."""
