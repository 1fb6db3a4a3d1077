"""The fake cloud's images, which are uploaded in segments."""

import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from nodeyard.sdk import DriverError, Image, ImageUploader, NotFound, Rejected, Segment, UploadSpec
from nodeyard_fake.storage import IMAGE

if TYPE_CHECKING:
    from nodeyard_fake.driver import FakeDriver

_UNBOOTABLE = b"does not boot"


class FakeUploader(ImageUploader):
    driver: "FakeDriver"

    def __init__(self, driver: "FakeDriver") -> None:
        super().__init__(driver)
        self.segment_size = driver.options.segment_size
        self._in_memory: dict[str, io.BytesIO] = {}

    def start(self, spec: UploadSpec) -> str:
        cloud = self.driver.api()
        with cloud.call("create image"):
            is_bootable = not cloud.behaviour.needs_publishing
            return cloud.plant(IMAGE, spec.tags, name=spec.name, published=is_bootable).id

    def send(self, upload_id: str, segment: Segment) -> str:
        cloud, data = self.driver.api(), b"".join(segment.chunks())
        with cloud.call("send segment"), self._content(upload_id) as content:
            if cloud.befalls(cloud.behaviour.faults.segment_error):
                raise DriverError("bad gateway")
            content.seek(segment.offset)
            content.write(
                data[1:] if cloud.befalls(cloud.behaviour.faults.corrupt_segment) else data
            )
        return f"{upload_id}/{segment.number}"

    def finish(self, upload_id: str, receipts: Sequence[str | None]) -> str:
        cloud = self.driver.api()
        with cloud.call("finish image"):
            if list(receipts) != [f"{upload_id}/{number}" for number in range(len(receipts))]:
                raise Rejected("the receipts are wrong")
            if all(
                image.checksum is None for image in cloud.things(IMAGE) if image.id == upload_id
            ):
                with self._content(upload_id) as content:
                    content.seek(0)
                    fault = "no bootable device" if _UNBOOTABLE in content.read(4096) else None
                    content.seek(0)
                    digest = hashlib.file_digest(content, "sha256")
                cloud.change(upload_id, checksum=digest.hexdigest(), fault=fault)
                self._drop_content(upload_id)
        return upload_id

    def publish(self, spec: UploadSpec, image_id: str) -> str:
        if any(each.id == image_id and not each.published for each in self.driver.cloud.things()):
            cloud = self.driver.api()
            with cloud.call("publish image"):
                cloud.change(image_id, published=True)
        return image_id

    def list_images(self) -> Iterable[Image]:
        return [
            Image(id=each.id, tags=each.tags, usable=bool(each.checksum), checksum=each.checksum)
            for each in self.driver.api().list(IMAGE)
        ]

    def delete_image(self, image_id: str) -> None:
        self.driver.api().delete(IMAGE, image_id)
        self._drop_content(image_id)

    @contextmanager
    def _content(self, upload_id: str) -> Iterator[io.BytesIO | io.BufferedRandom]:
        """Open the content of an unfinished upload. A finished image keeps only its checksum."""
        cloud = self.driver.cloud
        if all(image.id != upload_id for image in cloud.things(IMAGE)):
            raise NotFound(f"there is no {upload_id}")
        if cloud.directory is None:
            yield self._in_memory.setdefault(upload_id, io.BytesIO())
            return
        path = cloud.directory / f"{upload_id}.part"
        path.touch()
        with path.open("r+b") as file:
            yield file

    def _drop_content(self, upload_id: str) -> None:
        self._in_memory.pop(upload_id, None)
        if directory := self.driver.cloud.directory:
            (directory / f"{upload_id}.part").unlink(missing_ok=True)
