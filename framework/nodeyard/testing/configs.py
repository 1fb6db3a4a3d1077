"""Loads the config that a test supplies, and isolates it from any real server."""

import dataclasses
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from nodeyard.config.loading import Config, load_config
from nodeyard.config.plugins import load_driver
from nodeyard.sdk import Driver

GivenConfig: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]


def load(given: GivenConfig, directory: Path, drivers: Mapping[str, type[Driver]]) -> Config:
    """Load a file, or a mapping as if it were a file in `directory`.

    `drivers` are classes by name, for drivers that are not installed.
    """
    if isinstance(given, Mapping):
        path = directory / "nodeyard.yaml"
        path.write_text(
            json.dumps(dict(given), default=os.fspath, ensure_ascii=False, indent=1), "utf-8"
        )
    else:
        path = Path(given)
    return load_config(path, find_driver=lambda name: drivers.get(name) or load_driver(name))


def isolated(config: Config, state_dir: Path) -> Config:
    """Return the config with its own store and port, so that it cannot affect a real server."""
    own = {"store": "sqlite", "state_dir": state_dir, "listen": "127.0.0.1:0", "tls": None}
    return dataclasses.replace(config, settings=config.settings.model_copy(update=own))


def temporary_directory() -> Path:
    return Path(tempfile.mkdtemp(prefix="nodeyard-"))
