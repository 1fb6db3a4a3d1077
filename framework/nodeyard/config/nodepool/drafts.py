"""A section of the new config that is being built. It drops the keys that fail validation."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from nodeyard.config.nodepool.values import Value
from nodeyard.sdk.options import ItemError


class Draft:
    def __init__(self, entry: Value) -> None:
        self.entry = entry
        """The Nodepool entry that this section is made from."""
        self.values: dict[str, Any] = {}
        self._origins: dict[str, Value] = {}

    def put(self, key: str, data: Any, origin: Value) -> None:
        """Set a key, unless the value is None or empty. Notes about the key point at `origin`."""
        if data not in (None, [], {}):
            self.values[key] = data
            self._origins[key] = origin

    def copy(self, key: str, origin: Value, read: Callable[[Value], Any] = Value.text) -> None:
        self.put(key, read(origin), origin)

    def drop(self, key: str, cause: str) -> None:
        del self.values[key]
        self._origins[key].leave_out(cause)

    def fit(self, model: type[BaseModel], *within: str) -> bool:
        """Drop keys until `model` accepts the rest. Return False if the entry must be left out.

        `within` is the path of keys at which `model` expects this section.
        """
        while True:
            data: Any = self.values
            for key in reversed(within):
                data = {key: data}
            try:
                validated(model, data)
            except ValidationError as error:
                if not self._shed(error.errors(include_url=False), len(within)):
                    return False
            else:
                return True

    def _shed(self, details: list[ErrorDetails], depth: int) -> bool:
        shed = False
        for detail in details:
            error = detail.get("ctx", {}).get("error")
            cause = str(error or detail["msg"].replace("Input should", "it must"))
            cause = cause if error else cause[:1].lower() + cause[1:]
            steps = (*detail["loc"][depth:], *([error.key] if isinstance(error, ItemError) else []))
            key, *inner = map(str, steps or [""])
            if key in self.values:
                given = self.values[key]
                about_item = isinstance(given, dict) and inner
                if about_item and inner[0] in given:
                    self.values[key] = {k: v for k, v in given.items() if k != inner[0]}
                    self._origins[key].note(f"an item is left out: as `{key}.{inner[0]}`, {cause}")
                elif not (about_item and shed):
                    self.drop(key, f"as `{key}`, {cause}")
                shed = True
            elif not shed:
                self.entry.leave_out(f"it needs `{key}`" if detail["type"] == "missing" else cause)
                return False
        return True


def validated(model: type[BaseModel], data: object) -> BaseModel:
    # The models apply the stricter rules of a config file only when they are given a context.
    return model.model_validate(data, context={"directory": ".", "secrets": set()})
