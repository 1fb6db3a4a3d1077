"""Cases for an `ImageUploader`. Each docstring is the contract."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from nodeyard.runtime.coordinator import random_nonce
from nodeyard.sdk import DriverError, Image, ImageUploader, NotFound, UploadSpec
from nodeyard.sdk.capability import checked_listing
from nodeyard.sdk.ownership import IMAGE_TAG, INSTALLATION_TAG, PROVIDER_TAG, UPLOAD_TAG
from nodeyard.testing.conformance.bench import Bench
from nodeyard.testing.conformance.calling import describe
from nodeyard.testing.conformance.verdicts import Breach, Skipped, require
from nodeyard.text import listed

_LARGEST_BYTES = 256 << 20


def image_is_uploaded(bench: Bench) -> None:
    """Images: an upload is verified and listed with its tags, and can be deleted twice."""
    with _uploading(bench) as (uploader, spec):
        timeout = bench.policy.launch_timeout
        image_id = bench.call("upload", partial(uploader.upload, spec, timeout=timeout), timeout)
        image = _listed(bench, uploader, spec, "an uploaded image")
        require(
            image.id == image_id and image.usable,
            f"the image {image_id} is listed as {image.id}, with usable={image.usable}: make "
            "list_images agree with finish and describe",
        )
        _remove(bench, uploader, "delete_image")
        try:
            with suppress(NotFound):
                bench.call("delete_image", partial(uploader.delete_image, image_id))
        except DriverError as error:
            raise Breach(f"for an image that has gone, {describe(error)}: raise NotFound") from None


def unfinished_upload_is_found(bench: Bench) -> None:
    """Images: an unfinished upload is listed with its tags, and abort removes it."""
    with _uploading(bench) as (uploader, spec):
        upload_id = bench.call("start", partial(uploader.start, spec))
        try:
            image = _listed(bench, uploader, spec, "an upload that has begun")
            require(not image.usable, "an upload with no content is listed as usable")
        finally:
            bench.call("abort", partial(uploader.abort, upload_id))
        failure = "abort did not take the upload out of the listing"
        bench.until(lambda: not _own(bench, uploader), bench.policy.delete_timeout, failure)


@contextmanager
def _uploading(bench: Bench) -> Iterator[tuple[ImageUploader, UploadSpec]]:
    """Make a file of two segments and a half, and remove whatever becomes of it."""
    if (uploader := bench.backend.uploader) is None:
        raise Skipped("the driver has no ImageUploader")
    size = min((uploader.segment_size or 1 << 20) * 5 // 2, _LARGEST_BYTES)
    upload = f"u-{random_nonce()}-1"
    tags = {INSTALLATION_TAG: bench.installation, PROVIDER_TAG: bench.provider}
    tags |= {UPLOAD_TAG: upload, IMAGE_TAG: "Image.with_all-kinds"}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "image")
        path.write_bytes(bytes(512) + os.urandom(size))
        try:
            yield (
                uploader,
                UploadSpec(
                    name=f"nodeyard-check-{upload}",
                    tags=tags,
                    format="raw",
                    path=path,
                    size=512 + size,
                ),
            )
        finally:
            _remove(bench, uploader, "the kit's clean-up")


def _own(bench: Bench, uploader: ImageUploader) -> list[Image]:
    found = bench.call("list_images", lambda: list(checked_listing(uploader.list_images(), Image)))
    return [image for image in found if image.tags.get(INSTALLATION_TAG) == bench.installation]


def _listed(bench: Bench, uploader: ImageUploader, spec: UploadSpec, what: str) -> Image:
    found = bench.poll(partial(_own, bench, uploader), bench.policy.listing_lag)
    if not found or not spec.tags.items() <= found[0].tags.items():
        raise Breach(
            f"{what} ({spec.name}) is not listed with its tags, so after a crash it would leak: "
            "store all of `spec.tags` in start, and list unfinished uploads too"
        )
    return found[0]


def _remove(bench: Bench, uploader: ImageUploader, what: str) -> None:
    left: list[Image] = []

    def look() -> bool:
        left[:] = _own(bench, uploader)
        for image in left:
            with suppress(NotFound):
                bench.call("delete_image", partial(uploader.delete_image, image.id))
        return not left

    if not bench.poll(look, bench.policy.delete_timeout):
        raise Breach(f"after {what}, {listed(each.id for each in left)} is still listed")


CASES = (image_is_uploaded, unfinished_upload_is_found)
