"""The records that describe disk images and their uploads."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ConfigDict
from pydantic.dataclasses import dataclass as checked_dataclass

from nodeyard.sdk.errors import DriverError
from nodeyard.sdk.records import Id, Text


@dataclass(frozen=True, kw_only=True, slots=True)
class UploadSpec:
    """An image file to upload."""

    name: str
    """A name that is never reused, of at most 120 letters, digits, dots, hyphens and `_`."""
    tags: Mapping[str, str]
    """The tags to put on the image, in the same request that starts the upload."""
    format: str
    """The disk format, such as `qcow2` or `raw`."""
    path: Path
    size: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Segment:
    """A piece of the image file, or the whole file if the uploader has no `segment_size`."""

    number: int
    """The segment's position in the file, counted from 0."""
    offset: int
    size: int
    chunks: Callable[[], Iterator[bytes]]
    """Yields the segment's content from its start. Do not catch the errors that it raises."""


@checked_dataclass(
    frozen=True, kw_only=True, slots=True, config=ConfigDict(arbitrary_types_allowed=True)
)
class Image:
    """An image or an unfinished upload, as the provider reports it."""

    id: Id
    """An id that the provider never reuses."""
    tags: Mapping[Text, Text]
    usable: bool
    checksum: Text | None = None
    """The provider's own digest of the content, in hexadecimal."""
    error: DriverError | None = None
    """Why the image will never become usable, if it has failed."""
