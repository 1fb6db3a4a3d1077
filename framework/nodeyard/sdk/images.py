"""The records that describe disk images and their uploads, and choosing an image by a pattern."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import ConfigDict
from pydantic.dataclasses import dataclass as checked_dataclass

from nodeyard.sdk.errors import DriverError, Rejected
from nodeyard.sdk.field_docs import with_field_docs
from nodeyard.sdk.records import Id, Text


@with_field_docs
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
    """The file. `upload` reads it, so a driver need not."""
    size: int
    """The file's size in bytes."""


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True)
class Segment:
    """A piece of the image file, or the whole file if the uploader has no `segment_size`."""

    number: int
    """The segment's position in the file, counted from 0."""
    offset: int
    """How many bytes of the file come before it."""
    size: int
    """Its size in bytes."""
    chunks: Callable[[], Iterator[bytes]]
    """Yields the segment's content from its start. Do not catch the errors that it raises."""


@with_field_docs
@checked_dataclass(
    frozen=True, kw_only=True, slots=True, config=ConfigDict(arbitrary_types_allowed=True)
)
class Image:
    """An image or an unfinished upload, as the provider reports it."""

    id: Id
    """An id that the provider never reuses."""
    tags: Mapping[Text, Text]
    """All of its tags, including those of `UploadSpec.tags` if Nodeyard uploaded it."""
    usable: bool
    """Whether the provider has finished with it, so that it can be published or booted."""
    checksum: Text | None = None
    """The provider's own digest of the content, in hexadecimal."""
    error: DriverError | None = None
    """Why the image will never become usable, if it has failed."""


def is_image_pattern(name: str) -> bool:
    """Say whether an image's name is a pattern, which has a `*` or a `?`."""
    return "*" in name or "?" in name


def newest_image(pattern: str, images: Iterable[tuple[str, str, float]]) -> str:
    """Return the id of the newest image whose name matches, or raise Rejected.

    Each image is an id, a name, and when it was created. In the pattern, `*` stands for any text
    and `?` for one character. Pass only images that can boot, and whose owners the operator trusts.
    """
    glob = pattern.replace("[", "[[]")
    found = [(when, name, key) for key, name, when in images if fnmatchcase(name, glob)]
    if not found:
        raise Rejected(f"no image matches {pattern!r}")
    return max(found)[-1]
