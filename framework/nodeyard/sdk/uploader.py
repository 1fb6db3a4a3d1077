"""The base class for uploading disk images to a provider."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, final

from nodeyard.sdk.capability import Capability
from nodeyard.sdk.errors import DriverError, RateLimited, Refusal
from nodeyard.sdk.images import Image, Segment, UploadSpec
from nodeyard.sdk.transfer import Transfer


class ImageUploader(Capability, ABC):
    """Uploads, lists and deletes images.

    `upload` calls `start`, `send` for each segment, `finish`, `describe` until the image is usable,
    and `publish`. It repeats `start` only after `RateLimited`. Any other call may be repeated even
    if it succeeded and its reply was lost.
    """

    formats: ClassVar[tuple[str, ...]] = ()
    """The disk formats that the provider takes, best first. With none, it takes any."""
    segment_size: int | None = None
    """The size of a segment in bytes. With None, the file is sent as one stream."""
    concurrency: int = 4
    """How many segments are sent at once."""
    checksum_algorithm: str | None = "sha256"
    """The hashlib algorithm of `Image.checksum`. With None, `send` must verify the data itself."""

    @abstractmethod
    def start(self, spec: UploadSpec) -> str:
        """Begin an upload that carries `spec.tags` and shows in listings. Return its id."""

    @abstractmethod
    def send(self, upload_id: str, segment: Segment) -> str | None:
        """Send one segment, and return any receipt that `finish` needs."""

    def finish(self, upload_id: str, receipts: Sequence[str | None]) -> str:
        """Join the segments, given their receipts in order. Return the image id without waiting."""
        return upload_id

    def publish(self, spec: UploadSpec, image_id: str) -> str | None:
        """Make the verified upload bootable, and return the id to boot, or None to be asked again.

        If the id is a new image's, that image must carry `spec.tags` and take the upload's place in
        `list_images`, and deleting it must delete the upload too.
        """
        return image_id

    def abort(self, upload_id: str) -> None:
        """Remove an unfinished upload, with its segments."""
        self.delete_image(upload_id)

    @abstractmethod
    def list_images(self) -> Iterable[Image]:
        """Return all images and unfinished uploads, or raise. Other users' may be included."""

    @abstractmethod
    def delete_image(self, image_id: str) -> None:
        """Delete an image or an upload that `list_images` shows. It must be safe to call again."""

    def describe(self, image_id: str) -> Image | None:
        """Return one image, or None if it is not visible yet. The default lists all images."""
        return next((image for image in self.list_images() if image.id == image_id), None)

    def is_passing(self, error: DriverError) -> bool:
        """Say whether this error is temporary, so that the call is worth repeating."""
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

        `progress` is called with the number of bytes sent, and can raise to cancel the upload. On
        any failure, this method tries to remove what it created, and then raises.
        """
        return Transfer(self, spec, timeout, progress).run()
