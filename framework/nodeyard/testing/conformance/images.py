"""Cases for an `ImageUploader`. Each case's docstring states its contract."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from nodeyard.runtime.coordinator import random_nonce
from nodeyard.sdk import Image, ImageUploader, NotFound, UploadSpec
from nodeyard.sdk.capability import checked_listing
from nodeyard.sdk.ownership import IMAGE_TAG, INSTALLATION_TAG, PROVIDER_TAG, UPLOAD_TAG
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.outcomes import Breach, Skipped, require
from nodeyard.util.text import listed

_LARGEST_BYTES = 256 << 20


def image_is_uploaded(harness: Harness) -> None:
    """Images: an upload is verified and listed with its tags, and can be deleted twice."""
    with _uploading(harness) as (uploader, spec):
        timeout = harness.policy.launch_timeout
        image_id = harness.call(
            "upload", partial(uploader.upload, spec, timeout=timeout), seconds=timeout
        )
        image = _listed(harness, uploader, spec, "an uploaded image")
        require(
            image.id == image_id and image.usable,
            f"the image {image_id} is listed as {image.id}, with usable={image.usable}: make "
            "list_images agree with finish and describe",
        )
        _remove(harness, uploader, "delete_image")
        gone = "an image that has gone"
        harness.call_on_missing(gone, "delete_image", uploader.delete_image, image_id)


def unfinished_upload_is_found(harness: Harness) -> None:
    """Images: an unfinished upload is listed with its tags, and abort removes it."""
    with _uploading(harness) as (uploader, spec):
        upload_id = harness.call("start", uploader.start, spec)
        try:
            image = _listed(harness, uploader, spec, "an upload that has begun")
            require(not image.usable, "an upload with no content is listed as usable")
        finally:
            harness.call("abort", uploader.abort, upload_id)
        failure = "abort did not take the upload out of the listing"
        harness.until(lambda: not _own(harness, uploader), harness.policy.delete_timeout, failure)


@contextmanager
def _uploading(harness: Harness) -> Iterator[tuple[ImageUploader, UploadSpec]]:
    """Create an image file of two and a half segments, and delete its upload afterwards."""
    if (uploader := harness.adapter.uploader) is None:
        raise Skipped("the driver has no ImageUploader")
    size = min((uploader.segment_size or 1 << 20) * 5 // 2, _LARGEST_BYTES)
    upload = f"u-{random_nonce()}-1"
    tags = {INSTALLATION_TAG: harness.installation, PROVIDER_TAG: harness.provider}
    tags |= {UPLOAD_TAG: upload, IMAGE_TAG: "Image.with_all-kinds"}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "image")
        path.write_bytes(bytes(512) + os.urandom(size))
        name = f"nodeyard-check-{upload}"
        try:
            yield (
                uploader,
                UploadSpec(name=name, tags=tags, format="raw", path=path, size=512 + size),
            )
        finally:
            _remove(harness, uploader, "the kit's clean-up")


def _own(harness: Harness, uploader: ImageUploader) -> list[Image]:
    found = harness.call(
        "list_images", lambda: list(checked_listing(uploader.list_images(), Image))
    )
    return [image for image in found if image.tags.get(INSTALLATION_TAG) == harness.installation]


def _listed(harness: Harness, uploader: ImageUploader, spec: UploadSpec, what: str) -> Image:
    found = harness.poll(partial(_own, harness, uploader), harness.policy.listing_lag)
    if not found or not spec.tags.items() <= found[0].tags.items():
        raise Breach(
            f"{what} ({spec.name}) is not listed with its tags, so after a crash it would leak: "
            "store all of `spec.tags` in start, and list unfinished uploads too"
        )
    return found[0]


def _remove(harness: Harness, uploader: ImageUploader, what: str) -> None:
    left: list[Image] = []

    def look() -> bool:
        left[:] = _own(harness, uploader)
        for image in left:
            with suppress(NotFound):
                harness.call("delete_image", uploader.delete_image, image.id)
        return not left

    if not harness.poll(look, harness.policy.delete_timeout):
        raise Breach(f"after {what}, {listed(each.id for each in left)} is still listed")


CASES = (image_is_uploaded, unfinished_upload_is_found)
