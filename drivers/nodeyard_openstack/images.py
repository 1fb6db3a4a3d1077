"""Uploads images to Glance, as one stream, because a second segment would replace the first."""

from collections.abc import Iterable, Iterator, Sequence

from nodeyard.sdk import DriverError, Image, ImageUploader, Rejected, Segment, UploadSpec
from nodeyard_openstack.api import GLANCE, Record
from nodeyard_openstack.base import OpenStackBase

_MARK = "nodeyard"


class _Stream:
    """A request body with a length. It avoids chunked encoding, which some proxies refuse."""

    def __init__(self, segment: Segment) -> None:
        self._segment = segment

    def __len__(self) -> int:
        return self._segment.size

    def __iter__(self) -> Iterator[bytes]:
        return self._segment.chunks()


class OpenStackUploader(ImageUploader):
    driver: OpenStackBase

    def __init__(self, driver: OpenStackBase) -> None:
        super().__init__(driver)
        checksum = driver.options.image_checksum
        self.checksum_algorithm = None if checksum == "none" else checksum

    def start(self, spec: UploadSpec) -> str:
        fields = {
            "name": spec.name,
            "disk_format": spec.format,
            "container_format": "bare",
            "visibility": "private",
            # Use tags, because a holder's snapshot would inherit properties and look like ours.
            "tags": [_MARK, *(f"{key}={value}" for key, value in spec.tags.items())],
        }
        return str(self.driver.api.call(GLANCE, "POST", "/images", fields)["id"])

    def send(self, upload_id: str, segment: Segment) -> None:
        target = "stage" if self.driver.options.image_import else "file"
        try:
            self.driver.api.call(GLANCE, "PUT", f"/images/{upload_id}/{target}", _Stream(segment))
        except DriverError as error:
            # Glance refuses a repeated upload without reading it, so check if the first arrived.
            image = self._get(upload_id)
            if image["status"] in ("active", "uploading") and image.get("size") == segment.size:
                return
            if image["status"] in ("saving", "uploading"):
                raise DriverError(f"Glance is busy with an earlier attempt: {error}") from None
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
        return dict(self.driver.api.call(GLANCE, "GET", f"/images/{image_id}"))

    def _image(self, record: Record) -> Image:
        status, stores = record["status"], record.get("os_glance_failed_import")
        failed = status in ("killed", "deactivated") or (stores and status != "active")
        digests = {
            "md5": record.get("checksum"),
            record.get("os_hash_algo"): record.get("os_hash_value"),
        }
        pairs = (tag.partition("=") for tag in record.get("tags") or ())
        error = DriverError(f"Glance did not store it; its status is {status}") if failed else None
        return Image(
            id=record["id"],
            tags={key: value for key, equals, value in pairs if equals},
            usable=status == "active",
            checksum=digests.get(self.checksum_algorithm),
            error=error,
        )
