"""A part of the new config, which sheds what our models refuse."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from nodeyard.config.nodepool.values import Value
from nodeyard.sdk.options import ItemError


class Draft:
    def __init__(self, entry: Value) -> None:
        self.entry = entry
        """What it is made from."""
        self.values: dict[str, Any] = {}
        self._origins: dict[str, Value] = {}

    def put(self, key: str, data: Any, origin: Value) -> None:
        """Nothing, and an empty list or mapping, is not worth a line."""
        if data not in (None, [], {}):
            self.values[key] = data
            self._origins[key] = origin

    def copy(self, key: str, origin: Value, read: Callable[[Value], Any] = Value.text) -> None:
        self.put(key, read(origin), origin)

    def drop(self, key: str, cause: str) -> None:
        del self.values[key]
        self._origins[key].leave_out(cause)

    def parsed(self, model: type[BaseModel]) -> BaseModel:
        return _validate(model, self.values)

    def fit(self, model: type[BaseModel], *within: str) -> bool:
        """Drop keys until `model` takes the rest. False means that the entry is left out.

        `within` are the keys under which the model has this draft.
        """
        while True:
            data: Any = self.values
            for key in reversed(within):
                data = {key: data}
            try:
                _validate(model, data)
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
                if not isinstance(given, dict) or not inner:
                    self.drop(key, f"as `{key}`, {cause}")
                elif inner[0] in given:
                    self.values[key] = {k: v for k, v in given.items() if k != inner[0]}
                    self._origins[key].note(f"an item is left out: as `{key}.{inner[0]}`, {cause}")
                elif not shed:
                    self.drop(key, f"as `{key}`, {cause}")
                shed = True
            elif not shed:
                self.entry.leave_out(f"it needs `{key}`" if detail["type"] == "missing" else cause)
                return False
        return True


def _validate(model: type[BaseModel], data: object) -> BaseModel:
    # With a context, the models hold values to the rules of a config file.
    return model.model_validate(data, context={"directory": ".", "secrets": set()})
