"""The public Python names and signatures are a promise. public_names.txt is its text.

A line may be added, or gain an optional argument. `python -m tests.test_public_names` prints it.
"""

import dataclasses
import dis
import enum
import importlib
import inspect
from pathlib import Path

PACKAGES = ("nodeyard.sdk", "nodeyard.client", "nodeyard.testing", "nodeyard_fake")


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("nodeyard")


def signature(function):
    """Return names, kinds and defaults. How annotations print differs between Pythons."""

    def plain(parameter):
        default = parameter.default
        if default is not parameter.empty and not isinstance(
            default, str | float | int | tuple | None
        ):
            default = ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([plain(each) for each in parameters])).replace("Ellipsis", "...")


def attributes_set_by(kind):
    """Return those that the class's own constructor sets, which the class does not show."""
    init = vars(kind).get("__init__")
    steps = dis.get_instructions(init) if inspect.isfunction(init) else ()
    return [step.argval for step in steps if step.opname == "STORE_ATTR"]


def describe_class(name, kind):
    bases = [base.__name__ for base in kind.__bases__ if not base.__name__.startswith("_")]
    yield f"{name}({', '.join(bases)})"
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in kind)
        return
    members = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        members = dict.fromkeys(attributes_set_by(base)) | members
        members |= dict.fromkeys(inspect.get_annotations(base)) | vars(base)
    if dataclasses.is_dataclass(kind):
        members.pop("__init__", None)
        required = [f.name for f in dataclasses.fields(kind) if f.default is f.default_factory]
        yield f"{name} needs {', '.join(required) or 'nothing'}"
    for member, value in sorted(members.items()):
        if member != "__init__" and member.startswith(("_", "model_", "test_")):
            continue
        function = getattr(value, "__func__", value)
        if inspect.isfunction(function):
            abstract = " abstract" * getattr(function, "__isabstractmethod__", False)
            yield f"{name}.{member}{signature(function)}{abstract}"
        else:
            yield f"{name}.{member}" + (f" = {value!r}" if isinstance(value, str | float) else "")


def surface():
    for package in map(importlib.import_module, PACKAGES):
        for name in sorted(package.__all__):
            value, full = getattr(package, name), f"{package.__name__}.{name}"
            if inspect.isclass(value) and is_ours(value):
                yield from describe_class(full, value)
            else:
                yield full + (signature(value) if inspect.isfunction(value) else "")


def test_the_public_names_and_signatures_are_the_promised_ones():
    assert list(surface()) == Path(__file__).with_name("public_names.txt").read_text().splitlines()


if __name__ == "__main__":
    print("\n".join(surface()))
