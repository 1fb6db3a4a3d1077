"""The replies of GitHub's Actions service, as far as Nodeyard reads them."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field, Json
from pydantic.alias_generators import to_camel


class _Reply(BaseModel, alias_generator=to_camel):
    pass


class Thing(_Reply):
    """A runner group, a scale set or a runner."""

    id: int
    runner_scale_set_id: int | None = None


class Things(_Reply):
    count: int
    value: Annotated[list[Thing], BeforeValidator(lambda value: value or [])] = []


class Statistics(_Reply):
    total_assigned_jobs: int = Field(ge=0)


class Session(_Reply):
    session_id: str = Field(pattern=r"^[\w-]{1,64}$")
    message_queue_url: str
    message_queue_access_token: str = Field(repr=False)
    statistics: Statistics | None = None


class Item(_Reply):
    message_type: str | None = None
    runner_request_id: int | None = None
    runner_name: str | None = None
    owner_name: str | None = None
    repository_name: str | None = None
    job_display_name: str | None = None
    workflow_run_id: int | None = None
    result: str | None = None


class Envelope(_Reply):
    """A message of any type."""

    message_id: int
    message_type: str


class JobMessages(_Reply):
    statistics: Statistics | None = None
    body: Json[list[Item]] | Literal[""] | None = None


class JitConfig(_Reply):
    runner: Thing
    config: str = Field(alias="encodedJITConfig", min_length=1, repr=False)
