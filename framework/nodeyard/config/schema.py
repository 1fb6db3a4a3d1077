"""Builds a JSON Schema of the config for editors. It accepts everything that the loader does."""

from collections.abc import Sequence
from typing import Any

from nodeyard.config.driver_facts import DriverFacts
from nodeyard.config.settings import ProviderLabelSettings, Settings

Schema = dict[str, Any]

_VARIABLE = {"type": "string", "pattern": r"\$\{"}
# The loader also accepts quoted numbers and booleans, and a bare number where text is expected.
_ALSO: dict[str, Schema] = {
    "integer": {"type": "string", "pattern": r"^\s*[-+]?[0-9]+\s*$"},
    "number": {"type": "string", "pattern": r"^\s*[-+]?[0-9.]+\s*$"},
    "boolean": {"type": "string", "pattern": "^([Tt]rue|[Ff]alse|[Yy]es|[Nn]o|[Oo]n|[Oo]ff)$"},
    "string": {"type": "number"},
}


def config_schema(drivers: Sequence[DriverFacts]) -> Schema:
    schema = Settings.model_json_schema()
    definitions = schema["$defs"]
    by_driver = []
    for driver in drivers:
        if driver.provider_schema is None or driver.label_schema is None:
            continue
        own = ProviderLabelSettings.model_json_schema()["properties"]
        label = driver.label_schema | {"properties": own | driver.label_schema["properties"]}
        options = _define(definitions, f"{driver.name}.provider", driver.provider_schema)
        labels = {"additionalProperties": _define(definitions, f"{driver.name}.label", label)}
        then: Schema = {"properties": {"options": options, "labels": labels}}
        if driver.provider_schema.get("required"):
            then["required"] = ["options"]
        is_it = {"properties": {"driver": {"const": driver.name}}, "required": ["driver"]}
        by_driver.append({"if": is_it, "then": then})

    provider = definitions["ProviderSettings"]
    provider["properties"]["driver"]["enum"] = sorted({driver.name for driver in drivers})
    for model in (schema, *definitions.values()):
        _loosen(model)
    if by_driver:
        provider["allOf"] = by_driver
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "title": "Nodeyard config",
        "type": "object",
        "patternProperties": {"^x-": {"description": "Ignored: a place for YAML anchors."}},
    }


def _define(definitions: Schema, name: str, model: Schema) -> Schema:
    own = dict(model)
    definitions |= {f"{name}.{inner}": part for inner, part in own.pop("$defs", {}).items()}
    definitions[name] = own
    return {"$ref": f"#/$defs/{name}"}


def _loosen(model: Schema) -> None:
    if "properties" not in model:
        return
    required = model.get("required", ())
    if not required:
        model["type"] = ["object", "null"]
    for name, field in model["properties"].items():
        # Defaults are left out: pydantic gives them without their units.
        field.pop("default", None)
        field.pop("title", None)
        notes = {"description": field.pop("description")} if "description" in field else {}
        forms = field.get("anyOf", [field])
        plain = (form for form in forms if not form.keys() & {"enum", "const", "pattern"})
        also = [_ALSO[kind] for form in plain if (kind := str(form.get("type"))) in _ALSO]
        empty = [] if name in required or {"type": "null"} in forms else [{"type": "null"}]
        model["properties"][name] = notes | {"anyOf": [*forms, *also, _VARIABLE, *empty]}
