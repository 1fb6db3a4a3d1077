"""The differences between two configs, key by key."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import SecretStr

from nodeyard.config.loading import Config
from nodeyard.config.summary import summarise
from nodeyard.sdk import Options

_Path = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Change:
    key: str
    action: str
    """`added`, `removed` or `changed`."""

    old: str | None
    new: str | None
    """The values as text. They are None for a whole section, and for a secret."""


def between(old: Config, new: Config) -> list[Change]:
    found = []
    for path, was, now in _differences((), summarise(old), summarise(new)):
        action = "added" if was is None else "removed" if now is None else "changed"
        found.append(Change(".".join(path), action, _text(old, path, was), _text(new, path, now)))
    before, after = dict(_secrets_of(old)), dict(_secrets_of(new))
    replaced = (key for key in after if key in before and before[key] != after[key])
    return found + [Change(key, "changed", None, None) for key in replaced]


def _differences(path: _Path, old: Any, new: Any) -> Iterator[tuple[_Path, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in dict.fromkeys((*old, *new)):
            yield from _differences((*path, key), old.get(key), new.get(key))
    elif old != new:
        yield path, old, new


def _text(config: Config, path: _Path, value: Any) -> str | None:
    if value is None or isinstance(value, dict):
        return None
    if isinstance(value, int | float):
        # A summary has sizes in bytes and times in seconds, so show what the file says.
        value = config.written
        for key in path:
            value = value.get(key) if isinstance(value, Mapping) else None
        if value is None:
            return "(default)"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _secrets_of(config: Config) -> Iterator[tuple[str, str]]:
    yield from _secrets_in("", config.settings)
    for name, provider in config.providers.items():
        yield from _secrets_in(f"providers.{name}.options.", provider.options)
        yield from _secrets_in(f"providers.{name}.labels.", provider.labels)


def _secrets_in(prefix: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, SecretStr):
        yield prefix.removesuffix("."), value.get_secret_value()
    elif isinstance(value, Options):
        yield from _secrets_in(prefix, {name.replace("_", "-"): each for name, each in value})
    elif isinstance(value, Mapping | list):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _secrets_in(f"{prefix}{key}.", each)
