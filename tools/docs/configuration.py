"""The tables of config keys. They come from the models, since `config schema` omits defaults."""

from typing import Any

from nodeyard.config.labels import LabelSettings
from nodeyard.config.runners import RunnerSettings
from nodeyard.config.settings import (
    LeaseSettings,
    ProviderLabelSettings,
    ProviderSettings,
    Settings,
)
from nodeyard.config.webhooks import WebhookSettings
from nodeyard.sdk import Options
from nodeyard.util.units import format_duration
from tools.docs.markdown import fill_table

_TABLES: dict[str, type[Options]] = {
    "top level": Settings,
    "leases": LeaseSettings,
    "label": LabelSettings,
    "provider": ProviderSettings,
    "provider's label": ProviderLabelSettings,
    "runner pool": RunnerSettings,
    "webhook": WebhookSettings,
}


def update(page: str) -> str:
    for name, model in _TABLES.items():
        schema = model.model_json_schema()
        defaults = {
            key: ["required" if key in schema.get("required", ()) else _show(field.get("default"))]
            for key, field in schema["properties"].items()
        }
        page = fill_table(page, name, ("Key", "Default", "Meaning"), defaults)
    return page


def _show(default: Any) -> str:
    match default:
        case None | dict():
            return ""
        case list():
            return f"`[{', '.join(default)}]`"
        case bool():
            return f"`{str(default).lower()}`"
        case float():  # In these models, only durations are floats.
            return f"`{format_duration(default)}`"
        case _:
            return f"`{default}`"
