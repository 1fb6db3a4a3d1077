"""Validates part of a document against a model, and gives each error a line and a cause."""

from collections.abc import Collection
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from nodeyard.config import ambiguity
from nodeyard.config.document import Document
from nodeyard.config.errors import ConfigError, Problem
from nodeyard.placement.errors import Place
from nodeyard.sdk.options import ItemError, UnknownKey
from nodeyard.util.text import nearest

M = TypeVar("M", bound=BaseModel)

_WANTS_TEXT = {"string_type", "path_type"}
_CAUSES = {
    "dict_type": "expected a mapping of `key: value`",
    "model_type": "expected a mapping of `key: value`",
    "list_type": "expected a list",
    "tuple_type": "expected a list",
    "string_type": "expected text",
    "path_type": "expected a path",
    "int_type": "expected a whole number",
    "int_parsing": "expected a whole number",
    "int_from_float": "expected a whole number",
    "float_type": "expected a number",
    "float_parsing": "expected a number",
}


def validate(
    document: Document,
    place: Place,
    data: Any,
    model: type[M],
    secrets: set[str],
    beside: Collection[str] = (),
) -> M:
    """Validate `data`, found at `place`, as a `model`, and add its secrets to `secrets`.

    `beside` lists the keys of the same mapping that another model reads, for use in hints.
    """
    context = {"directory": document.directory, "secrets": secrets}
    ambiguous = ambiguity.settle(document, place, data, model)
    while True:
        try:
            valid = model.model_validate(data, context=context)
        except ValidationError as error:
            details = error.errors(include_url=False)
        else:
            if ambiguous:
                raise ConfigError(*ambiguous)
            return valid
        restored = [_restore_spelling(document, place, data, detail) for detail in details]
        if not any(restored):
            problems = [_problem(document, place, detail, beside) for detail in details]
            raise ConfigError(*ambiguous, *problems)


def _restore_spelling(document: Document, place: Place, data: Any, detail: ErrorDetails) -> bool:
    """Where text is wanted, `image: 22.10` means "22.10" and not the number 22.1."""
    steps = detail["loc"]
    spelling = document.spellings.get((*place, *steps))
    if detail["type"] not in _WANTS_TEXT or spelling is None or not steps:
        return False
    for step in steps[:-1]:
        data = data[step]
    if data[steps[-1]] == spelling:
        return False
    data[steps[-1]] = spelling
    return True


def _problem(
    document: Document, place: Place, detail: ErrorDetails, beside: Collection[str]
) -> Problem:
    place, error = (*place, *detail["loc"]), detail.get("ctx", {}).get("error")
    if isinstance(error, UnknownKey) and not detail["loc"]:
        error = UnknownKey(error.key, {*error.known, *beside})
    if isinstance(error, UnknownKey) and error.unspaced:
        return document.problem(place, str(error))  # the key's path would show its value
    if isinstance(error, ItemError):
        known = error.known if isinstance(error, UnknownKey) else ()
        misplaced = "options" in known and not nearest(error.key, known)
        hint = ". A driver's own keys go under `options`" if misplaced else ""
        return document.problem((*place, error.key), f"{error}{hint}")
    if detail["type"] == "missing":
        return document.problem(place[:-1], f"the key '{place[-1]}' is missing")
    if detail["type"] == "too_short" and not detail["input"]:
        return document.problem(place, "it must not be empty")
    cause = _CAUSES.get(detail["type"]) or detail["msg"].replace("Input should", "must")
    return document.problem(place, str(error or cause))
