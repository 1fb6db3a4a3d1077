"""The requests and responses of the routes for jobs."""

from typing import Annotated, Literal

from pydantic import Field

from nodeyard.model.job_records import JobState
from nodeyard.wire.base import Amount, Body, Key, Name, Page, Period, Time, View

_Argument = Annotated[str, Field(pattern=r"^[^\x00]*$")]
_Variable = Annotated[str, Field(pattern=r"^[^\x00=]+$")]


class JobRequest(Body):
    node: Name = Field(description="A leased or held node.")
    command: list[_Argument] = Field(min_length=1, description="The program and its arguments.")
    env: dict[_Variable, _Argument] = Field({}, description="Variables to set for the command.")
    key: Key | None = Field(None, description="Repeating a key on a node returns the same job.")
    timeout: Period | None = Field(None, description="How long the job may run.")
    release: bool = Field(
        False,
        description="Whether the job keeps the node's lease from expiring, and releases the lease "
        "when it ends.",
    )
    hold_on_failure: Period | None = Field(
        None, description="How long to hold the node if the job fails or times out."
    )


class CancelRequest(Body):
    force: bool = Field(False, description="Whether to send SIGKILL at once.")


class Job(View):
    id: str
    state: JobState
    reason: str
    status: int | None = Field(
        description="What `nodeyard run` exits with. Null until the job has ended."
    )
    reclaimed: bool = Field(
        description="Whether the job was lost because the provider took its node back."
    )
    program: str = Field(description="The command without its arguments, which are not stored.")
    node: str
    lease: str | None
    label: str
    provider: str
    tenant: str | None
    created_by: str = Field(description="The name of the token that started the job.")
    metadata: dict[str, str] = Field(description="Its lease's metadata, while the lease is listed.")
    detached: bool
    durable: bool = Field(description="Whether it outlives its connection and the server.")
    timeout_seconds: Amount | None
    created_at: Time
    started_at: Time | None
    ended_at: Time | None


class LogChunk(View):
    stream: Literal["stdout", "stderr"]
    offset: int = Field(description="How many bytes of this stream came before the chunk.")
    data: str = Field(description="The output, in base64.")


class JobLog(View):
    chunks: list[LogChunk] = Field(description="Output that is no longer kept is left out.")
    finished: bool = Field(description="Whether no more output will come.")
    kept: bool = Field(description="False if the job has no log, or no longer has one.")


class JobPage(Page[Job]): ...
