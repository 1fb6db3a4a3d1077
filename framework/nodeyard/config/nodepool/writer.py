"""Writes the new config as readable YAML that loads back to the same values."""

import io
import json
import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from nodeyard.config.nodepool import scalars
from nodeyard.placement.scalars import depends_on_version

# This is the only comment in the output, so the user's text never ends up in a comment.
_HEADING = "# Imported from Nodepool. Read the import's notes before you serve it.\n"
_PLAIN = re.compile(r"(?![0-9.]+([eE][-+]?[0-9]+)?$)[\w/][\w ./@+=()-]*(?<! )", re.ASCII)
_INLINE_WIDTH = 72
_SHARED_LENGTH = 200
_SHARED_KEYS = ("labels", "user-data", "pod-spec")


def write(config: dict[str, Any]) -> str:
    shaper = _Shaper()
    document = CommentedMap({key: shaper.block(section) for key, section in config.items()})
    text = _dump(document, escaped=False)
    if not _is_visible(text):
        text = _dump(document, escaped=True)
    # Add blank lines before each section (indent 0) and each provider (indent 2).
    sections = re.split(r"^(?=\S)", text, flags=re.MULTILINE)[1:]
    for position, section in enumerate(sections):
        if section.startswith("providers:"):
            spaced = re.sub(r"^(?=  \S)", "\n", section, flags=re.MULTILINE)
            sections[position] = spaced.replace("\n\n", "\n", 1)
    return "\n".join([_HEADING, *sections])


def _dump(document: CommentedMap, escaped: bool) -> str:
    yaml, stream = YAML(pure=True), io.StringIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 1 << 30
    yaml.allow_unicode = not escaped
    yaml.dump(document, stream)
    return stream.getvalue()


class _Shaper:
    """Writes short collections on one line, and gives long repeated values an anchor."""

    def __init__(self) -> None:
        self._shared: dict[str, Any] = {}
        self._anchors: dict[str, int] = {}

    def block(self, mapping: dict[str, Any]) -> CommentedMap:
        return CommentedMap((_word(key), self._share(key, item)) for key, item in mapping.items())

    def _share(self, key: str, value: Any) -> Any:
        if key not in _SHARED_KEYS or len(content := json.dumps(value)) < _SHARED_LENGTH:
            return self._shape(value)
        if content not in self._shared:
            self._shared[content] = self._shape(value)
        elif hasattr(first := self._shared[content], "anchor") and not first.anchor.value:
            self._anchors[key] = self._anchors.get(key, 0) + 1
            first.yaml_set_anchor(f"{key}-{self._anchors[key]}", always_dump=True)
        return self._shared[content]

    def _shape(self, value: Any) -> Any:
        if isinstance(value, str):
            return _text(value.replace("${", "$${"))
        if not isinstance(value, list | dict):
            return value
        is_list = isinstance(value, list)
        shaped = CommentedSeq(map(self._shape, value)) if is_list else self.block(dict(value))
        flat = json.dumps(value).replace('"', "")
        if len(flat) <= _INLINE_WIDTH and "\\n" not in flat and flat.count("{") <= 1:
            shaped.fa.set_flow_style()
        return shaped


def _text(text: str) -> object:
    in_lines = "\n" in text and not text[0].isspace() and text.removesuffix("\n")[-1:].strip()
    return LiteralScalarString(text) if in_lines and _is_visible(text) else _word(text)


def _word(text: str) -> object:
    """Quote any text that a YAML 1.1 or 1.2 parser might read as another type."""
    is_text = isinstance(scalars.resolve(text.lower()), str) and not depends_on_version(text)
    if is_text and _PLAIN.fullmatch(text):
        return text
    return DoubleQuotedScalarString(text)


def _is_visible(text: str) -> bool:
    return text.replace("\n", "").replace("\t", "").isprintable()
