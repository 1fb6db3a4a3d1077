"""A kubeconfig's YAML. Unquoted values stay as written, so that `token: 0123` keeps its zero."""

import re
from contextlib import suppress
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import ScalarNode

_WORDS = {
    spelling: meaning
    for meaning, words in ((True, "y yes on true"), (False, "n no off false"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")


class _Unquoted(str):
    """A scalar whose type is not decided yet."""


class _Constructor(SafeConstructor):
    def as_written(self, node: ScalarNode) -> str:
        return str(node.value) if node.style else _Unquoted(node.value)


for _name in ("str", "bool", "int", "float", "timestamp", "value"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_name}", _Constructor.as_written)


def load(content: bytes) -> object:
    """Return the first document that is not empty."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    return next(filter(None, yaml.load_all(content)), {})


def typed(value: Any) -> Any:
    """Convert unquoted scalars in a free-form section to the types that kubectl would use."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if not isinstance(value, _Unquoted):
        return value
    if re.match(r"[-+.0-9]", value):
        digits = value.replace("_", "")
        with suppress(ValueError):
            return int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
        if _FLOAT.fullmatch(digits):
            return int(number) if (number := float(digits)).is_integer() else number
    return _WORDS.get(value, str(value))
