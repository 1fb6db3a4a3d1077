"""Describes each installed driver and its capabilities.

Each driver is imported in a separate process, because the import may hang, crash or print.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint
from typing import Any

from nodeyard.config import plugins
from nodeyard.sdk import Options

IMPORT_SECONDS = 30.0


@dataclass(frozen=True, kw_only=True, slots=True)
class DriverFacts:
    name: str
    distribution: str
    version: str | None
    problem: str | None = None
    """Why the driver cannot be used. If this is set, the fields below are empty."""
    summary: str | None = None
    capabilities: list[str] = field(default_factory=list)
    provider_schema: dict[str, Any] | None = None
    label_schema: dict[str, Any] | None = None


def inspect_drivers() -> list[DriverFacts]:
    installed = plugins.installed_drivers()

    def inspect(point: EntryPoint) -> DriverFacts:
        clash = plugins.name_clash(installed[point.name])
        return DriverFacts(
            name=point.name,
            distribution=plugins.distribution(point),
            version=point.dist.version if point.dist else None,
            **({"problem": clash} if clash else _ask_a_process(point)),
        )

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(inspect, (point for same in installed.values() for point in same)))


def _ask_a_process(point: EntryPoint) -> dict[str, Any]:
    source = f"the driver '{point.name}' of {plugins.origin(point)}"
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__, point.name],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=IMPORT_SECONDS,
            check=False,
        )
        return dict(json.loads(done.stdout))
    except subprocess.TimeoutExpired:
        cause = f"importing it takes more than {IMPORT_SECONDS:g}s"
    except ValueError:
        cause = f"importing it ends the process, with status {done.returncode}"
    return {"problem": f"{source} cannot be imported: {cause}; report this to its authors"}


def _describe(name: str) -> dict[str, Any]:
    try:
        driver = plugins.load_driver(name)
    except plugins.PluginError as error:
        return {"problem": str(error)}
    return {
        "summary": (driver.__doc__ or "").strip().partition("\n")[0] or None,
        "capabilities": plugins.capabilities(driver),
        "provider_schema": _schema(driver.provider_options, f"{name}.provider"),
        "label_schema": _schema(driver.label_options, f"{name}.label"),
    }


def _schema(model: type[Options], prefix: str) -> dict[str, Any] | None:
    try:
        return model.model_json_schema(ref_template=f"#/$defs/{prefix}.{{model}}")
    except Exception:
        return None  # the model has a type that JSON Schema cannot describe


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as answer:
        os.dup2(2, 1)
        json.dump(_describe(sys.argv[1]), answer)
    os._exit(0)  # exit even if importing the driver started a thread
