"""Uploads an image as an EBS snapshot, block by block, and registers that as an AMI.

This needs neither an S3 bucket nor the role of VM Import, and blocks of zeros are not sent.
"""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress

from nodeyard.sdk import DriverError, Image, ImageUploader, NotFound, Rejected, Segment, UploadSpec
from nodeyard_aws.api import EBS, EC2, Record, filters, tag_list, tags_of, without_none
from nodeyard_aws.base import AwsBase
from nodeyard_aws.catalog import UPLOAD_TAG
from nodeyard_aws.errors import NameTaken
from nodeyard_aws.instances import GIB

_BLOCK_BYTES = 512 << 10
_ZEROS = bytes(_BLOCK_BYTES)
_ROOT_DEVICE = "/dev/sda1"


class AwsUploader(ImageUploader):
    driver: AwsBase
    formats = ("raw",)
    segment_size = _BLOCK_BYTES
    concurrency = 16
    checksum_algorithm = None  # EBS checks each block, and the sum of all blocks

    def start(self, spec: UploadSpec) -> str:
        started = self.driver.api.call(
            EBS,
            "start_snapshot",
            ClientToken=spec.name,
            VolumeSize=max(-(-spec.size // GIB), 1),
            Description=spec.name,
            Tags=tag_list({"Name": spec.name, **spec.tags}),
        )
        return str(started["SnapshotId"])

    def send(self, upload_id: str, segment: Segment) -> str | None:
        block = b"".join(segment.chunks()).ljust(_BLOCK_BYTES, b"\0")
        if block == _ZEROS:
            return None
        self.driver.api.call_at_once(
            EBS,
            "put_snapshot_block",
            SnapshotId=upload_id,
            BlockIndex=segment.number,
            BlockData=block,
            DataLength=_BLOCK_BYTES,
            Checksum=(checksum := _checksum(block)),
            ChecksumAlgorithm="SHA256",
        )
        return checksum

    def finish(self, upload_id: str, receipts: Sequence[str | None]) -> str:
        digests = [base64.b64decode(each) for each in receipts if each]
        try:
            self.driver.api.call(
                EBS,
                "complete_snapshot",
                SnapshotId=upload_id,
                ChangedBlocksCount=len(digests),
                Checksum=_checksum(b"".join(digests)),
                ChecksumAlgorithm="SHA256",
                ChecksumAggregationMethod="LINEAR",
            )
        except Rejected:
            # EBS refuses a repeat, so see whether an earlier request has completed it.
            if not ((snapshot := self.describe(upload_id)) and snapshot.usable):
                raise
        return upload_id

    def publish(self, spec: UploadSpec, image_id: str) -> str | None:
        if earlier := self._amis({f"tag:{key}": value for key, value in spec.tags.items()}):
            return str(earlier[0]["ImageId"])
        options = self.driver.options
        root = {"SnapshotId": image_id, "VolumeType": "gp3", "DeleteOnTermination": True}
        request = {
            "Name": spec.name,
            "Architecture": options.image_architecture,
            "BootMode": options.image_boot_mode,
            "VirtualizationType": "hvm",
            "EnaSupport": True,
            "RootDeviceName": _ROOT_DEVICE,
            "BlockDeviceMappings": [{"DeviceName": _ROOT_DEVICE, "Ebs": root}],
            "TagSpecifications": [{"ResourceType": "image", "Tags": tag_list(spec.tags)}],
        }
        with suppress(NameTaken):  # an earlier request's AMI is not listed yet
            return str(
                self.driver.api.call(EC2, "register_image", **without_none(request))["ImageId"]
            )
        return None

    def list_images(self) -> Iterable[Image]:
        amis = self._amis({"tag-key": UPLOAD_TAG})
        published = {snapshot for ami in amis for snapshot in _snapshots_of(ami)}
        yield from map(_ami, amis)
        for each in self._snapshots({"tag-key": UPLOAD_TAG}):
            if each["SnapshotId"] not in published:
                yield Image(id=each["SnapshotId"], tags=tags_of(each), usable=False)

    def describe(self, image_id: str) -> Image | None:
        if image_id.startswith("ami-"):
            return next(map(_ami, self._amis({"image-id": image_id})), None)
        return next(map(_snapshot, self._snapshots({"snapshot-id": image_id})), None)

    def delete_image(self, image_id: str) -> None:
        """If only the AMI goes, its snapshot is listed again, and is deleted later."""
        snapshots = [image_id]
        if image_id.startswith("ami-"):
            snapshots = [
                s for ami in self._amis({"image-id": image_id}) for s in _snapshots_of(ami)
            ]
            self.driver.api.call(EC2, "deregister_image", ImageId=image_id)
        for snapshot in snapshots:
            with suppress(NotFound):
                self.driver.api.call(EC2, "delete_snapshot", SnapshotId=snapshot)

    def _amis(self, wanted: dict[str, str]) -> list[Record]:
        query = {"Owners": ["self"], "Filters": filters(wanted), "MaxResults": 1000}
        return list(self.driver.api.listing("describe_images", "Images", **query))

    def _snapshots(self, wanted: dict[str, str]) -> list[Record]:
        query = {"OwnerIds": ["self"], "Filters": filters(wanted), "MaxResults": 1000}
        return list(self.driver.api.listing("describe_snapshots", "Snapshots", **query))


def _checksum(data: bytes) -> str:
    return base64.b64encode(hashlib.sha256(data).digest()).decode()


def _snapshots_of(ami: Record) -> list[str]:
    disks = (each.get("Ebs", {}) for each in ami.get("BlockDeviceMappings") or ())
    return [disk["SnapshotId"] for disk in disks if "SnapshotId" in disk]


def _ami(record: Record) -> Image:
    state = record["State"]
    cause = record.get("StateReason", {}).get("Message") or state
    error = None if state in ("pending", "available") else DriverError(f"the AMI failed: {cause}")
    return Image(
        id=record["ImageId"], tags=tags_of(record), usable=state == "available", error=error
    )


def _snapshot(record: Record) -> Image:
    state, cause = record["State"], record.get("StateMessage") or "AWS gives no cause"
    error = DriverError(f"the snapshot failed: {cause}") if state == "error" else None
    usable = state == "completed"
    return Image(id=record["SnapshotId"], tags=tags_of(record), usable=usable, error=error)
