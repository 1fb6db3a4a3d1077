"""Kinds of value that several sections of the config share."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema

from nodeyard.sdk import Duration
from nodeyard.util.text import quote


def _read_percentage(text: object) -> float:
    if not (match := re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]+)?) ?%", str(text).strip())):
        raise ValueError(f"{quote(text)} is not a percentage, such as 10%")
    return float(match[1]) / 100


Period = Annotated[Duration, Field(gt=0)]
Percentage = Annotated[
    float,
    Field(ge=0, le=1),
    BeforeValidator(_read_percentage),
    WithJsonSchema({"type": "string", "examples": ["10%"]}),
]
