"""Building blocks for a driver's provider options and label options."""

import codecs
import hashlib
import math
import re
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import pydantic
from pydantic import (
    AfterValidator,
    BeforeValidator,
    PlainSerializer,
    ValidationInfo,
    WithJsonSchema,
)

from nodeyard.util import limits, openssh, units
from nodeyard.util.text import UNDECODABLE, decode, quote, suggestion


class ItemError(ValueError):
    """An error in one item of a mapping. It keeps the key, so that the line can be reported."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class UnknownKey(ItemError):
    def __init__(self, key: str, known: set[str]) -> None:
        name = key.partition(":")[0]
        self.unspaced = name in known
        # In `key:value` without a space, the part after the colon may be a secret.
        shown = f"{name}:…" if self.unspaced else key
        hint = "; put a space after the colon" if self.unspaced else suggestion(key, known)
        super().__init__(key, f"unknown key {quote(shown)}{hint}")
        self.known = known


class Options(pydantic.BaseModel):
    """A section of the config. The field `boot_time` is written `boot-time`.

    Unknown keys are refused, and a key with no value counts as absent. A docstring under a
    field describes it in `nodeyard config schema`.
    """

    model_config = pydantic.ConfigDict(
        extra="forbid",
        frozen=True,
        alias_generator=lambda name: name.replace("_", "-"),
        validate_by_name=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict) or not _from_config(info):
            return {} if data is None else data
        known = {field.alias or name for name, field in cls.model_fields.items()}
        for key in data:
            if key not in known and cls.model_config.get("extra") == "forbid":
                raise UnknownKey(key, known)
        return {key: value for key, value in data.items() if value is not None}


def _from_config(info: ValidationInfo) -> bool:
    return bool(info.context)


def _with_unit(parse: Any) -> BeforeValidator:
    def validate(value: object, info: ValidationInfo) -> object:
        # Python code may pass a number in the base unit; a file must name its unit.
        plain = isinstance(value, int | float) and not _from_config(info)
        return value if plain else parse(value)

    return BeforeValidator(validate)


def _resolve(path: Path, info: ValidationInfo) -> Path:
    if "\0" in str(path):
        raise ValueError("a path cannot hold a NUL character")
    try:
        path = path.expanduser()
    except RuntimeError:
        raise ValueError(f"the home directory in {quote(str(path))} is unknown") from None
    return Path(info.context["directory"], path) if info.context else path


def _read_file(value: dict[str, object], info: ValidationInfo) -> tuple[Path, bytes]:
    if set(value) != {"file"}:
        raise ValueError("expected text, or {file: PATH}")
    path = _resolve(Path(str(value["file"])), info)
    try:
        with path.open("rb") as file:
            content = file.read(limits.SECRET_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > limits.SECRET_BYTES:
        raise ValueError(f"{path} is over {units.format_size(limits.SECRET_BYTES)}")
    return path, content


def _read_user_data(value: object, info: ValidationInfo) -> object:
    if isinstance(value, str):
        value = value.encode()
    elif isinstance(value, dict):
        _, value = _read_file(value, info)
        # cloud-init silently ignores a file in which an editor has put a byte order mark.
        if value.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            value = decode(value).encode()
    if info.context and isinstance(value, bytes):
        info.context["secrets"].add(value.decode(errors="replace").strip())
    return value


def _digest(data: pydantic.SecretBytes) -> str:
    """Return a hash of the secret. It changes with the content, so that warm nodes are replaced."""
    return "sha256:" + hashlib.sha256(data.get_secret_value()).hexdigest()


def _read_secret(value: object, info: ValidationInfo) -> object:
    if isinstance(value, dict):
        path, content = _read_file(value, info)
        value = decode(content).rstrip("\r\n")
        if UNDECODABLE in value:
            raise ValueError(f"{path} is not valid text; save it as UTF-8")
    if info.context and isinstance(value, str):
        info.context["secrets"].add(value)
    return value


def _read_host_keys(texts: list[str]) -> list[str]:
    """Split pasted files and `ssh-keyscan` output into keys, without comments and host names."""
    lines = (line.strip() for text in texts for line in text.splitlines())
    if not (keys := [line for line in lines if line and not line.startswith("#")]):
        raise ValueError("expected an OpenSSH public key, but found only comments or blank lines")
    openssh.known_hosts(keys)  # it refuses what cannot be trusted
    return list(map(openssh.without_host, keys))


def _parse_limit(resource: str, value: object, info: ValidationInfo) -> float:
    text = str(value).strip()
    if text.lower() == "unlimited":
        return math.inf
    if isinstance(value, int | float) and not _from_config(info):
        return value
    if units.is_sized(resource):
        return units.parse_size(text)
    if resource == "instances" and not text.isdecimal():
        raise ValueError(f"{quote(value)} is not a count; write a number from 0 up, or 'unlimited'")
    if re.fullmatch(r"\d{1,18}(\.\d+)?", text):
        return float(text)
    if resource == "cores" and re.fullmatch(r"\d{1,18}m", text):  # as Kubernetes writes it
        return int(text[:-1]) / 1000
    if resource != "cores" and re.fullmatch(r"[\d.]+\s*[KMGTP](i|i?B)", text):
        return units.parse_size(text)
    raise ValueError(f"{quote(value)} is not an amount; write a number from 0 up, or 'unlimited'")


def _parse_limits(value: object, info: ValidationInfo) -> object:
    if not isinstance(value, dict):
        return value
    parsed = {}
    for resource, amount in value.items():
        try:
            parsed[resource] = _parse_limit(resource, amount, info)
        except ValueError as error:
            raise ItemError(resource, str(error)) from None
    return {resource: amount for resource, amount in parsed.items() if amount != math.inf}


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a whole number")
    return value


# Put this after any bounds in `Annotated`, or the JSON Schema will leave the bounds out.
NOT_BOOLEAN = BeforeValidator(_not_boolean)


def _text_like(example: str) -> WithJsonSchema:
    # Only 0 may go without a unit.
    with_unit = {"type": "string", "pattern": "[A-Za-z]|^0$", "examples": [example]}
    return WithJsonSchema({"anyOf": [with_unit, {"const": 0}]})


_AMOUNT = {"type": ["number", "string"], "minimum": 0, "examples": [10, "64GiB", "unlimited"]}
_FROM_FILE = {"type": "object", "properties": {"file": {"type": "string"}}, "required": ["file"]}


Size: TypeAlias = Annotated[int, _with_unit(units.parse_size), _text_like("4GiB")]
"""A number of bytes. The config writes it with a unit, such as `4GiB`."""

Duration: TypeAlias = Annotated[float, _with_unit(units.parse_duration), _text_like("10m")]
"""A number of seconds. The config writes it with a unit, such as `10m`."""

Rate: TypeAlias = Annotated[float, _with_unit(units.parse_rate), _text_like("10/s")]
"""A number of calls per second. The config writes it with a unit, such as `10/s`."""

Limits: TypeAlias = Annotated[
    dict[str, float],
    BeforeValidator(_parse_limits),
    WithJsonSchema({"type": "object", "additionalProperties": _AMOUNT}),
]
"""Amounts by resource name. Resources that the config sets to `unlimited` are left out."""

ConfigPath: TypeAlias = Annotated[Path, AfterValidator(_resolve)]
"""A path. A relative one is resolved from the config file's directory."""

Secret: TypeAlias = Annotated[
    pydantic.SecretStr,
    BeforeValidator(_read_secret),
    WithJsonSchema({"anyOf": [{"type": "string"}, _FROM_FILE]}),
]
"""A secret, written as text or as `{file: PATH}`. Its value is hidden in errors and logs."""

HostKeys: TypeAlias = Annotated[
    list[str],
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value,
        json_schema_input_type=str | list[str],
    ),
    AfterValidator(_read_host_keys),
]
"""A machine's public host keys, written as one or more lines of `ssh-keyscan` or of a .pub file."""

UserData: TypeAlias = Annotated[
    pydantic.SecretBytes,
    BeforeValidator(_read_user_data),
    PlainSerializer(_digest),
    WithJsonSchema({"anyOf": [{"type": "string"}, _FROM_FILE]}),
]
"""What a machine reads at its first boot, written as text or as `{file: PATH}`. It is a secret.

A file keeps its exact bytes, unless it starts with a byte order mark. Then it becomes plain UTF-8.
"""
