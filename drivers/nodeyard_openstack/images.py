"""Uploading to Glance, which takes one stream: a second piece would replace the first."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from nodeyard.sdk import DriverError, Image, ImageUploader, Rejected, Segment, UploadSpec
from nodeyard_openstack.api import GLANCE, Record

if TYPE_CHECKING:
    from nodeyard_openstack.driver import OpenStackDriver

_MARK = "nodeyard"


class _Stream:
    """With a length, the request is not chunked, which some servers before Glance refuse."""

    def __init__(self, segment: Segment) -> None:
        self._segment = segment

    def __len__(self) -> int:
        return self._segment.size

    def __iter__(self) -> Iterator[bytes]:
        return self._segment.chunks()


class OpenStackUploader(ImageUploader):
    driver: "OpenStackDriver"

    def __init__(self, driver: "OpenStackDriver") -> None:
        super().__init__(driver)
        checksum = driver.options.image_checksum
        self.checksum_algorithm = None if checksum == "none" else checksum

    def start(self, spec: UploadSpec) -> str:
        fields = {
            "name": spec.name,
            "disk_format": spec.format,
            "container_format": "bare",
            "visibility": "private",
            # Not properties: a holder's snapshot inherits those, and would pass for ours.
            "tags": [_MARK, *(f"{key}={value}" for key, value in spec.tags.items())],
        }
        return str(self.driver.api.call(GLANCE, "POST", "/images", fields)["id"])

    def send(self, upload_id: str, segment: Segment) -> None:
        target = "stage" if self.driver.options.image_import else "file"
        try:
            self.driver.api.call(GLANCE, "PUT", f"/images/{upload_id}/{target}", _Stream(segment))
        except DriverError as error:
            # Glance answers a repeat before it has read it, which can look like a cut connection.
            image = self._get(upload_id)
            if image["status"] in ("active", "uploading") and image.get("size") == segment.size:
                return
            if image["status"] in ("saving", "uploading"):
                raise DriverError(f"Glance still has an earlier try open: {error}") from None
            raise

    def finish(self, upload_id: str, receipts: Sequence[str | None]) -> str:
        if self.driver.options.image_import:
            body = {"method": {"name": "glance-direct"}}
            try:
                self.driver.api.call(GLANCE, "POST", f"/images/{upload_id}/import", body)
            except Rejected:
                image = self._get(upload_id)
                if image["status"] not in ("importing", "active") and not image.get(
                    "os_glance_import_task"
                ):
                    raise
        return upload_id

    def list_images(self) -> Iterable[Image]:
        project = self.driver.api.project()
        found = self.driver.api.listing(GLANCE, "/images", "images", tag=_MARK, owner=project)
        return [self._image(record) for record in found if record.get("owner") == project]

    def describe(self, image_id: str) -> Image:
        return self._image(self._get(image_id))

    def delete_image(self, image_id: str) -> None:
        self.driver.api.call(GLANCE, "DELETE", f"/images/{image_id}")

    def _get(self, image_id: str) -> Record:
        record: Record = self.driver.api.call(GLANCE, "GET", f"/images/{image_id}")
        return record

    def _image(self, record: Record) -> Image:
        status, stores = record["status"], record.get("os_glance_failed_import")
        failed = status in ("killed", "deactivated") or (stores and status != "active")
        digests = {
            "md5": record.get("checksum"),
            record.get("os_hash_algo"): record.get("os_hash_value"),
        }
        pairs = (tag.partition("=") for tag in record.get("tags") or ())
        return Image(
            id=record["id"],
            tags={key: value for key, equals, value in pairs if equals},
            usable=status == "active",
            checksum=digests.get(self.checksum_algorithm),
            error=DriverError(f"Glance failed to take it, and has it as {status}")
            if failed
            else None,
        )
