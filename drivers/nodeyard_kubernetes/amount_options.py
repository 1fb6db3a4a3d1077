"""The types of a label's amounts. They take Kubernetes' quantities as well as Nodeyard's forms."""

import re
from collections.abc import Callable
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema, WrapValidator

from nodeyard.sdk import Limits, Size
from nodeyard_kubernetes.quantities import amount

# A size under 1 MiB is almost certainly a mistake, such as a missing unit or `512m` for `512Mi`.
_LEAST_BYTES = 1 << 20
_IN_BYTES = re.compile(r"(.*[./])?(memory|disk|storage|hugepages-.*)")


def _cores(value: object) -> object:
    return amount(value.strip()) if isinstance(value, str) else value


def _size(value: object) -> object:
    """Rewrite a quantity in bytes. Anything else is left for `Size` to read or refuse."""
    try:
        size = amount(str(value))
    except ValueError:
        return value
    return f"{int(size)}B" if size >= _LEAST_BYTES else value


def _count(value: object) -> object:
    """Rewrite a quantity as a number. Anything else is left for `Limits` to read or refuse."""
    try:
        return f"{amount(str(value)):f}"
    except ValueError:
        return value


def _amounts(given: object) -> object:
    if not isinstance(given, dict):
        return given
    return {
        name: _size(value) if _IN_BYTES.fullmatch(str(name)) else _count(value)
        for name, value in given.items()
    }


def _or_unlimited(value: object, validate: Callable[[object], object]) -> object:
    """Accept `unlimited` too. A union type would report each error twice."""
    return value if value == "unlimited" else validate(value)


def _schema(least: float, *examples: object) -> WithJsonSchema:
    pattern = "^[+.0-9]|^unlimited$" if "unlimited" in examples else "^[+.0-9]"
    forms = {"type": ["number", "string"], "minimum": least, "pattern": pattern}
    return WithJsonSchema(forms | {"examples": list(examples)})


Cores = Annotated[
    float, Field(ge=0.001, le=1_000_000), BeforeValidator(_cores), _schema(0.001, 2, "500m")
]
Memory = Annotated[
    Size, Field(ge=_LEAST_BYTES, lt=2**53), BeforeValidator(_size), _schema(_LEAST_BYTES, "4GiB")
]
MostCores = Annotated[
    Cores,
    WrapValidator(_or_unlimited),
    _schema(0.001, 2, "500m", "unlimited"),
    PlainSerializer(str),
]
MostMemory = Annotated[
    Memory,
    WrapValidator(_or_unlimited),
    _schema(_LEAST_BYTES, "4GiB", "unlimited"),
    PlainSerializer(str),
]
Quantities = Annotated[Limits, BeforeValidator(_amounts)]
