"""Putting disk images on a provider."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import final

from nodeyard.sdk.capability import Capability
from nodeyard.sdk.errors import DriverError, RateLimited, Refusal
from nodeyard.sdk.images import Image, Segment, UploadSpec
from nodeyard.sdk.transfer import Transfer


class ImageUploader(Capability, ABC):
    """Uploads, lists and deletes images.

    `upload` calls `start` once, `send` for each segment, `finish`, and `describe` until the image
    is usable. All but `start` may be repeated, also after a call that worked and lost its reply.
    """

    segment_size: int | None = None
    """In bytes. With None, the file is sent as one stream."""
    concurrency: int = 4
    """How many segments are sent at once."""
    checksum_algorithm: str | None = "sha256"
    """hashlib's name for what `Image.checksum` is. With None, `send` must do the verifying."""

    @abstractmethod
    def start(self, spec: UploadSpec) -> str:
        """Begin an upload that carries `spec.tags` and shows in listings. Return its id."""

    @abstractmethod
    def send(self, upload_id: str, segment: Segment) -> str | None:
        """Send one segment, and return any receipt that `finish` needs."""

    def finish(self, upload_id: str, receipts: Sequence[str | None]) -> str:
        """Join the segments, whose receipts are in order. Return the image's id without waiting."""
        return upload_id

    def abort(self, upload_id: str) -> None:
        """Remove an unfinished upload, with its segments."""
        self.delete_image(upload_id)

    @abstractmethod
    def list_images(self) -> Iterable[Image]:
        """Return the images and the unfinished uploads, or raise. Others' may be among them."""

    @abstractmethod
    def delete_image(self, image_id: str) -> None:
        """Delete anything that `list_images` shows. Repeatable."""

    def describe(self, image_id: str) -> Image | None:
        """Return one image, or None if it does not show yet. By default it lists them all."""
        return next((image for image in self.list_images() if image.id == image_id), None)

    def is_passing(self, error: DriverError) -> bool:
        """Say whether a call that failed so is worth repeating."""
        return isinstance(error, RateLimited) or not isinstance(error, Refusal)

    @final
    def upload(
        self,
        spec: UploadSpec,
        *,
        timeout: float = 7200.0,
        progress: Callable[[int], None] = lambda sent: None,
    ) -> str:
        """Upload the file within `timeout` seconds, verify it, and return the image's id.

        `progress` is told how many bytes have been sent, and can raise to call the upload off.
        On any failure this removes what it has made, as far as it can, and raises.
        """
        return Transfer(self, spec, timeout, progress).run()
