"""Disk images, as they pass between the framework and a driver."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ConfigDict
from pydantic.dataclasses import dataclass as checked_dataclass

from nodeyard.sdk.errors import DriverError
from nodeyard.sdk.records import Id, Text


@dataclass(frozen=True, kw_only=True, slots=True)
class UploadSpec:
    """What to upload."""

    name: str
    """Never reused. At most 120 letters, digits, dots, hyphens and underscores."""
    tags: Mapping[str, str]
    """To be put on the image in the call that begins it."""
    format: str
    """Such as `qcow2` or `raw`."""
    path: Path
    size: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Segment:
    """A piece of the file; or all of it, if the uploader has no `segment_size`."""

    number: int
    """From 0."""
    offset: int
    size: int
    chunks: Callable[[], Iterator[bytes]]
    """Yields the content from its start. Let what it raises pass."""


@checked_dataclass(
    frozen=True, kw_only=True, slots=True, config=ConfigDict(arbitrary_types_allowed=True)
)
class Image:
    """An image or an unfinished upload, as the provider reports it."""

    id: Id
    """Never reused by the provider."""
    tags: Mapping[Text, Text]
    usable: bool
    checksum: Text | None = None
    """The provider's own digest of the content, in hexadecimal."""
    error: DriverError | None = None
    """Why it will never be usable."""
