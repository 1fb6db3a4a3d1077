"""One HTTP request with its reply, and what can be read from them without knowing the API."""

import enum
import json
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias
from urllib.parse import parse_qsl, quote_plus, urlsplit
from xml.etree import ElementTree

Headers: TypeAlias = list[tuple[str, str]]
Fields: TypeAlias = dict[str, str]

# Longer bodies, such as an image's, are passed on but not read.
READ_BYTES = 16 << 20

_ACTION_KEYS = ("Action", "action", "command", "method", "operationName", "methodName")
_READING = re.compile("describe|list|get|query|search|show|read|find|lookup", re.IGNORECASE)
_PLAIN_SEGMENT = re.compile(r"[A-Za-z_.-]{0,32}|v\d{1,4}(\.\d+|(alpha|beta)\d*)?")


class Fault(enum.Enum):
    """A way to break a request. The value completes the sentence "The request …"."""

    REFUSE = "was refused"
    THROTTLE = "was answered with 429"
    FAIL = "was answered with 500"
    LOSE_REPLY = "lost its reply"
    HANG = "hung"


@dataclass(eq=False)
class Exchange:
    method: str
    target: str
    headers: Headers
    body: bytes = b""
    origin: str = ""
    """The scheme and address of the cloud, if the request came through a relay."""
    fault: Fault | None = None
    delivered: bool = True
    repeats: "Exchange | None" = None
    """An earlier request with the same client token, whose reply this one gets."""
    status: int | None = None
    """The cloud's own status, whatever the driver was told. None if the kit saw no reply."""
    reply_headers: Headers = field(default_factory=list)
    reply: bytes = b""
    ended: threading.Event = field(default_factory=threading.Event)

    @cached_property
    def name(self) -> str:
        """A name that is the same for each such request. It holds no id and no query value."""
        segments = self.path.split("/")
        path = "/".join(each if _PLAIN_SEGMENT.fullmatch(each) else "*" for each in segments)
        name = f"{self.method} {path}"
        if action := self.action:
            name = f"{action} ({name})"
        return f"{name} as a dry run" if self._is_dry_run else name

    @property
    def path(self) -> str:
        return urlsplit(self.target).path

    @cached_property
    def action(self) -> str | None:
        """The operation, for an API that names it in a header, a form or a JSON-RPC body."""
        sent = self.sent
        graphql = re.match(r"\s*(query|mutation)?[^{]*\{\s*(\w+)", sent.get("query", ""))
        found = (
            self.header("x-amz-target").rpartition(".")[2],
            graphql and f"{graphql[1] or 'query'}.{graphql[2]}",
            # In a JSON body, `command` is what a container runs.
            *(sent.get(key) for key in _ACTION_KEYS if key != "command" or self.body[:1] != b"{"),
        )
        return next((x for x in found if x and re.fullmatch(r"[A-Za-z][\w.-]{0,63}", x)), None)

    @cached_property
    def may_write(self) -> bool:
        if self._is_dry_run:
            return False
        if action := self.action:
            return not any(map(_READING.match, action.split(".")))
        return self.method not in ("GET", "HEAD", "OPTIONS")

    @property
    def is_accepted(self) -> bool:
        """Whether the cloud got the request, and is not known to have turned it down."""
        return self.delivered and (self.status is None or self.status < 300)

    @property
    def is_signed(self) -> bool:
        """Whether a signature covers the request, so that no part of it may be changed."""
        signed = self.header("authorization") + self.header("signature-input")
        in_fields = any(key.lower().endswith("signature") for key in self.sent)
        return in_fields or bool(re.search(r"(?i)signature=|\bsig\w*=\(", signed))

    @cached_property
    def sent(self) -> Fields:
        return dict(parse_qsl(urlsplit(self.target).query)) | fields_of(self.body)

    @property
    def answered(self) -> Fields:
        return fields_of(self.reply)

    def header(self, name: str) -> str:
        return header_in(self.headers, name)

    def mentions(self, text: str) -> bool:
        """Say whether the request holds `text` as a whole word, either plain or URL-encoded."""
        content = f"{self.target} {self.body[:READ_BYTES].decode('latin-1')}"
        forms = "|".join(map(re.escape, (text, quote_plus(text))))
        return bool(re.search(rf"(?:(?<![\w.])|(?<=%\w\w))(?:{forms})(?!\w)", content))

    @property
    def _is_dry_run(self) -> bool:
        flags = (value for key, value in self.sent.items() if re.fullmatch("(?i)dry.?run", key))
        return any(value.lower() != "false" for value in flags)


def header_in(headers: Headers, name: str) -> str:
    return next((value for key, value in headers if key.lower() == name), "")


def without(headers: Headers, *names: str) -> Headers:
    return [(key, value) for key, value in headers if key.lower() not in names]


def fields_of(body: bytes) -> Fields:
    """Return the values in a JSON, XML or form body by dotted path. A null is an empty text."""
    if len(body) <= READ_BYTES:
        with suppress(ValueError, RecursionError, ElementTree.ParseError):
            match body.lstrip()[:1]:
                case b"{" | b"[" | b'"':
                    return dict(_json_fields(json.loads(body), ""))
                case b"<":
                    return dict(_xml_fields(ElementTree.fromstring(body), ""))
            return dict(parse_qsl(body.decode()))
    return {}


def _json_fields(value: object, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _json_fields(item, f"{path}{key}.")
    else:
        yield path[:-1], "" if value is None else str(value)


def _xml_fields(element: ElementTree.Element, path: str) -> Iterator[tuple[str, str]]:
    if not len(element):
        yield path[:-1], (element.text or "").strip()
    counts: dict[str, int] = {}
    for child in element:
        tag = child.tag.rpartition("}")[2]
        counts[tag] = count = counts.get(tag, -1) + 1
        yield from _xml_fields(child, f"{path}{tag}.{count}." if count else f"{path}{tag}.")
