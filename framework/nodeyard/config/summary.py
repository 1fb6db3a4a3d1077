"""Shows a config as it was understood: with defaults, sizes in bytes and times in seconds."""

from typing import Any

from nodeyard.config.loading import Config
from nodeyard.sdk import Options


def summarise(config: Config) -> dict[str, Any]:
    """Return plain JSON values. Paths inside the config's directory are relative to it."""
    summary = _dump(config.settings)
    for name, provider in config.providers.items():
        summary["providers"][name]["options"] = _dump(provider.options)
        summary["providers"][name]["labels"] = {
            label: _dump(options) | {"limits": provider.label_limits[label]}
            for label, options in provider.labels.items()
        }
        for label, command in provider.ready_commands.items():
            summary["providers"][name]["labels"][label]["ready-command"] = command
    return dict(_normalized(summary, f"{config.path.absolute().parent}/"))


def _dump(options: Options) -> dict[str, Any]:
    return options.model_dump(mode="json", by_alias=True, fallback=repr)


def _normalized(value: Any, directory: str) -> Any:
    if isinstance(value, dict):
        return {key: _normalized(value[key], directory) for key in sorted(value)}
    if isinstance(value, list):
        return [_normalized(item, directory) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value.removeprefix(directory) if isinstance(value, str) else value
