"""Runner pools and their runners."""

from pydantic import Field

from nodeyard.wire.base import Page, Time, View


class WorkflowJob(View):
    name: str | None
    repository: str | None
    url: str | None = Field(description="Its page on the forge.")
    result: str | None = Field(description="Null while it runs, or if the forge has not said.")


class Runner(View):
    name: str
    state: str = Field(
        description="`waiting`, `registering`, `starting`, `idle`, `busy` or `removing`."
    )
    reason: str
    lease: str
    node: str | None
    job: str | None = Field(description="The job in which the runner's program runs.")
    workflow_job: WorkflowJob | None = Field(description="The job that the forge has given it.")
    created_at: Time


class RunnerPool(View):
    name: str
    forge: str
    url: str
    label: str | None
    tenant: str
    state: str = Field(description="`starting`, `ready`, `failing` or `draining`.")
    reason: str | None = Field(description="What is wrong with it.")
    demand: int | None = Field(
        description="How many jobs wait for it or run in it. Null while the forge cannot be read."
    )
    max: int
    min_idle: int
    runners: list[Runner]


class RunnerPoolPage(Page[RunnerPool]):
    pass
