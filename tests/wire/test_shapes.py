"""The shapes in `wire` agree with the client's types and with the engine's enums."""

import dataclasses
import importlib
import pkgutil

import pytest

from nodeyard import sdk, wire
from nodeyard.client import types, usage_types
from nodeyard.engine.stacks import drafts, members
from nodeyard.engine.state import hosts
from nodeyard.wire.base import View

SHAPES = {
    name: value
    for module in pkgutil.iter_modules(wire.__path__, "nodeyard.wire.")
    for name, value in vars(importlib.import_module(module.name)).items()
    if isinstance(value, type) and value.__module__ == module.name
}
RESPONSES = {
    name: set(shape.model_fields)
    for name, shape in SHAPES.items()
    if issubclass(shape, View) and shape is not View and "next" not in shape.model_fields
}


def test_the_client_has_a_type_with_the_same_fields_for_every_response():
    client = {
        name: {field.name for field in dataclasses.fields(kind)} - {"json"}
        for module in (types, usage_types)
        for name, kind in vars(module).items()
        if dataclasses.is_dataclass(kind) and kind.__module__ == module.__name__
    }
    assert client == RESPONSES | {
        "Connection": {field.name for field in dataclasses.fields(sdk.Connection)},
        # The client joins the server's URL and the path.
        "SignInLink": RESPONSES["SignInLink"] - {"path"} | {"url"},
    }


@pytest.mark.parametrize(
    "enum", [drafts.Action, members.MemberState, members.StackState, hosts.Health]
)
def test_a_response_can_carry_every_value_of_an_enum_of_the_engine(enum):
    assert list(SHAPES[enum.__name__]) == list(enum)
