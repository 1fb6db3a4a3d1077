"""The signatures and docstrings of the public Python classes and functions."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

from nodeyard import client, sdk, testing
from nodeyard.sdk import ownership
from nodeyard.sdk.field_docs import field_docs
from tools.docs.markdown import Row, one_line, replace_table, require_same

_SDK = [getattr(sdk, name) for name in sdk.__all__]
_CLASSES = [
    *(sdk.Driver, sdk.NodeLauncher, sdk.NodeDeleter, sdk.QuotaSupport, sdk.ScaleManager),
    *(sdk.HostInventory, sdk.ImageUploader, sdk.Context, sdk.Process, sdk.Pipes, sdk.SSH),
    *(sdk.Cache, sdk.RateLimiter),
    *(client.Client, client.ActiveLease, client.RemoteProcess, testing.VirtualClock),
]
_HEADER = ("Signature", "What it does")


def update(page: str) -> str:
    for kind in _CLASSES:
        page = replace_table(page, kind.__name__, _HEADER, _methods(kind))
    functions = (each for each in _SDK if inspect.isfunction(each))
    page = replace_table(page, "functions", _HEADER, (_row(f.__name__, f) for f in functions))
    records = [each for each in _SDK if isinstance(each, type) and dataclasses.is_dataclass(each)]
    fields = (row for record in records for row in _fields(record))
    page = replace_table(page, "fields", ("Field", "Type", "Meaning"), fields)
    methods = (row for record in records for row in _methods(record, f"{record.__name__}."))
    tags = [value for name, value in vars(ownership).items() if name.endswith("_TAG")]
    require_same("the table of tags", re.findall(r"^\| `(nodeyard-\w+)`", page, re.MULTILINE), tags)
    return replace_table(page, "methods of records", _HEADER, methods)


def _methods(kind: type, prefix: str = "") -> Iterator[Row]:
    ours = (base for base in kind.__mro__ if base.__module__.startswith("nodeyard"))
    for name in dict.fromkeys(name for base in ours for name in vars(base)):
        member = getattr(kind, name, None)
        if not name.startswith("_") and inspect.isroutine(member):
            yield _row(prefix + name, member)


def _row(name: str, function: Callable[..., Any]) -> Row:
    signature = inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    text = re.sub(
        r"<[^<>]*(<[^<>]*>)?[^<>]*? at 0x\w+>", "...", str(signature.replace(parameters=parameters))
    )
    required = "**Required.** " if getattr(function, "__isabstractmethod__", False) else ""
    return f"`{name}{_short(text)}`", required + one_line(inspect.getdoc(function) or "")


def _fields(record: Any) -> Iterator[Row]:
    source = inspect.getsource(record)
    for name, meaning in field_docs(record).items():
        declared = re.search(
            rf"^    {name}: (?:Annotated\[(\w+)|(.*?)(?: = |$))", source, re.MULTILINE
        )
        assert declared
        kind = re.sub(r"\b(Id|Text)\b", "str", declared[1] or declared[2])
        kind = re.sub(r"\b(Price|Timestamp)\b", "float", kind).replace("Cost", "Amounts")
        yield f"`{record.__name__}.{name}`", f"`{kind}`", meaning


def _short(signature: str) -> str:
    """Leave out the modules of types, and the quotes around types that are named early."""
    plain = re.sub(r"\b(?:[a-z_]+\.)+(?=[A-Za-z])", "", signature).replace("~", "")
    return re.sub(r"(: |-> )'([^']*)'", r"\1\2", plain)
