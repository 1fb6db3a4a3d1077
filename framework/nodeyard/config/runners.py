"""The keys of one runner pool in the config file."""

import hashlib
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from nodeyard.forges.base import ForgeOptions
from nodeyard.forges.plugins import load_forge
from nodeyard.sdk import Duration
from nodeyard.sdk.options import NOT_BOOLEAN
from nodeyard.util import limits


def _check_forge(name: str) -> str:
    load_forge(name)
    return name


_Count = Annotated[int, Field(ge=0, le=limits.RUNNERS_IN_POOL), NOT_BOOLEAN]
_Period = Annotated[Duration, Field(gt=0)]
_Argument = Annotated[str, Field(max_length=limits.COMMAND_LENGTH, pattern=r"^[^\x00]*$")]
_Command = Annotated[list[_Argument], Field(min_length=1, max_length=limits.RUNNER_ARGUMENTS)]


class RunnerSettings(ForgeOptions):
    forge: Annotated[str, AfterValidator(_check_forge)]
    """`github` or `gitea`."""
    label: str
    """The label of the runners' nodes."""
    tenant: Annotated[str, Field(pattern=r"^[\w.-]+$", max_length=limits.NAME_LENGTH)] = "default"
    """The tenant that owns the runners' leases."""
    max: _Count = 10
    """The most runners at one time."""
    min_idle: _Count = 0
    """How many runners wait for jobs that have not come yet."""
    command: _Command | None = None
    """The runner's program and its arguments. Each forge has a default."""
    idle_time: _Period = 120.0
    """A runner that is not needed is removed after it has been idle for this long."""
    connect_timeout: _Period = 300.0
    """A runner that has not connected to its forge in this time is replaced."""
    longest_job: _Period = 5 * 86_400.0
    """A runner loses its node when its job has run for this long."""
    hold_on_failure: _Period | None = None
    """The node of a failed job is held for this long."""
    allow_admins_only: bool = False
    """Whether runners may get nodes of providers that are for admins only, such as `local`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_idle > self.max:
            raise ValueError(f"min-idle is above max: {self.min_idle} is more than {self.max}")
        load_forge(self.forge).check_options(self)
        return self

    def pool_id(self, name: str) -> str:
        place = f"{self.forge} {self.url.lower()} {self.group or ''}"
        return f"{name}@{hashlib.sha256(place.encode()).hexdigest()[:8]}"

    def has_same_forge(self, other: "RunnerSettings") -> bool:
        return all(getattr(self, key) == getattr(other, key) for key in ForgeOptions.model_fields)
