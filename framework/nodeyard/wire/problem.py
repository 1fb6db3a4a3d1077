"""The response that reports an error, as an RFC 9457 problem document."""

from pydantic import BaseModel, Field


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str = Field(description="A stable identifier of the error, for programs to test.")
