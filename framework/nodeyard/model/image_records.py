"""The stored records of images. As in records.py, a new field needs a default."""

import enum
from dataclasses import dataclass, field


@dataclass(kw_only=True, slots=True)
class ImageRecord:
    id: str
    last_number: int = 0
    renewed_at: float = 0.0
    """When its newest version was begun."""


@dataclass(kw_only=True, slots=True)
class Version:
    id: str
    """`IMAGE:NUMBER`."""
    image: str
    number: int
    serial: int
    """Orders the versions of all images by creation."""
    format: str
    created_at: float
    key: str | None = None
    building: bool = False
    build_failure: str | None = None
    folder: str | None = None
    """Where its file is, under the state directory's `images`, until it has been sent."""
    size: int = 0
    stamp: int = 0
    """The file's modification time, in nanoseconds."""
    pending: list[str] = field(default_factory=list)
    """The providers on which it has neither failed nor come into service."""
    tries: dict[str, int] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    withdrawn: bool = False

    @property
    def failure(self) -> str | None:
        """The causes of the version's build failure or upload failures, as one message."""
        causes = "; ".join(f"on {name}, {cause}" for name, cause in self.failures.items())
        return self.build_failure or causes or None


class UploadState(enum.StrEnum):
    SENDING = "uploading"
    CHECKING = "checking"
    READY = "ready"
    DELETING = "deleting"


@dataclass(kw_only=True, slots=True)
class Upload:
    """One attempt to upload a version to a provider. It is stored before the first call."""

    id: str
    version: str
    image: str
    provider: str
    state: UploadState = UploadState.SENDING
    reason: str = "it is being sent"
    image_id: str | None = None
    lease: str | None = None
    """The lease of the node that checks it."""
    checked: bool = False
    """Whether a node has tested it. An upload that no label boots is ready without a test."""
