"""The base classes of requests and responses, and the field types that they share."""

import re
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
    WithJsonSchema,
    model_validator,
)

from nodeyard.util import limits
from nodeyard.util.text import quote, suggestion
from nodeyard.util.units import format_time, parse_duration

T = TypeVar("T")

_SSH_KEY = re.compile(r"(ssh|ecdsa|sk)-[\w@.-]+ +[A-Za-z0-9+/]+={0,2}( [^\x00-\x1f\x7f]*)?")


def _period(value: object) -> float:
    if not (seconds := parse_duration(value)):
        raise ValueError("must be longer than 0s")
    return seconds


def _public_key(text: str) -> str:
    # The error does not quote the text, since it may be a private key given by mistake.
    if not _SSH_KEY.fullmatch(text.strip()):
        raise ValueError("expected one line of an OpenSSH public key, such as 'ssh-ed25519 AAAA…'")
    return text.strip()


Period = Annotated[
    float, BeforeValidator(_period), WithJsonSchema({"type": "string", "examples": ["10m"]})
]
Label = Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH)]
Name = Annotated[str, Field(min_length=1, max_length=1024)]
Reason = Annotated[str, Field(min_length=1, max_length=limits.REASON_LENGTH)]
Key = Annotated[str, Field(min_length=1, max_length=limits.KEY_LENGTH)]
SSHKey = Annotated[str, Field(max_length=limits.SSH_KEY_LENGTH), AfterValidator(_public_key)]
Time = Annotated[
    float, PlainSerializer(format_time), WithJsonSchema({"type": "string", "format": "date-time"})
]
"""Seconds since the epoch, which JSON shows as an RFC 3339 time."""
Amount = Annotated[
    float, PlainSerializer(lambda amount: int(amount) if amount % 1 == 0 else amount, int | float)
]


class Body(BaseModel, extra="forbid"):
    """A request body. An unknown key is refused, and a null counts as a key that was left out."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("expected a JSON object")
        known = cls.model_fields
        for key in data:
            if key not in known:
                raise ValueError(f"unknown key {quote(key)}{suggestion(key, known)}")
        return {key: value for key, value in data.items() if value is not None}


class View(BaseModel, from_attributes=True):
    """A response body, or a part of one."""

    @classmethod
    def of(cls, source: object, /, **given: Any) -> Self:
        """Build the view from the `given` fields, and the attributes of `source` for the rest."""
        names = (name for name in cls.model_fields if name not in given and hasattr(source, name))
        return cls.model_validate({name: getattr(source, name) for name in names} | given)


class Page(View, Generic[T]):
    items: list[T]
    next: str | None = Field(description="The `cursor` for the next page, if there is one.")
