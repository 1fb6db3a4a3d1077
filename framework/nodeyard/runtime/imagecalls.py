"""Carrying out the engine's calls for images."""

from contextlib import suppress

from nodeyard.engine.calls import CheckImage, SendImage, Tidied, TidyImages
from nodeyard.runtime.imagefiles import ImageFiles
from nodeyard.runtime.presenting import Presenter, is_name
from nodeyard.sdk import (
    Command,
    DriverError,
    Image,
    ImageUploader,
    NodeLauncher,
    NotFound,
    Rejected,
    UploadSpec,
)
from nodeyard.sdk.capability import checked_listing
from nodeyard.sdk.ownership import IMAGE_TAG, INSTALLATION_TAG, PROVIDER_TAG, UPLOAD_TAG
from nodeyard.text import quote
from nodeyard.units import format_duration

_QUOTED_LENGTH = 600


def send(uploader: ImageUploader, files: ImageFiles, call: SendImage) -> str:
    def progress(sent: int) -> None:
        call.begun, call.sent = True, sent
        if call.cancelled:
            raise Rejected("it was called off")

    def check_the_file() -> None:
        if not files.is_unchanged(call.file):
            raise Rejected("its file has changed or gone since it was added")

    image, _, number = call.version.partition(":")
    spec = UploadSpec(
        name=f"{image}-{number}-{call.upload.removeprefix('u-')}",
        tags={
            INSTALLATION_TAG: call.installation,
            PROVIDER_TAG: call.provider,
            UPLOAD_TAG: call.upload,
            IMAGE_TAG: image,
        },
        format=call.format,
        path=files.path(call.file.folder),
        size=call.file.size,
    )
    check_the_file()
    image_id = uploader.upload(spec, timeout=call.timeout, progress=progress)
    check_the_file()
    if not is_name(image_id):
        raise TypeError(f"finish must return the image's id, not {quote(image_id)}")
    return image_id


def check(launcher: NodeLauncher, call: CheckImage, present: Presenter) -> str | None:
    """Return None if the check passes, or else its complaint."""
    with launcher.driver.call():
        process = launcher.execute(call.instance, Command(argv=("sh", "-c", call.command)))
    try:
        status, stdout, stderr = process.collect(call.timeout)
    except TimeoutError:
        return f"it did not end within {format_duration(call.timeout)}"
    said = present.redact((stdout + stderr).decode(errors="replace")).strip()[-_QUOTED_LENGTH:]
    return (
        present.text(f"the status was {status}; it said: {said or 'nothing'}") if status else None
    )


def tidy(uploader: ImageUploader, call: TidyImages, present: Presenter) -> Tidied:
    failure = None
    for image_id in call.delete:
        try:
            with suppress(NotFound), uploader.driver.call():
                uploader.delete_image(image_id)
        except DriverError as error:
            failure = present.error(error)
    listed: dict[str, list[str]] = {}
    usable = set()
    with uploader.driver.call():
        for image in checked_listing(uploader.list_images(), Image):
            owner = (image.tags.get(INSTALLATION_TAG), image.tags.get(PROVIDER_TAG))
            if owner == (call.installation, call.provider) and UPLOAD_TAG in image.tags:
                listed.setdefault(image.tags[UPLOAD_TAG], []).append(image.id)
                if image.usable:
                    usable.add(image.tags[UPLOAD_TAG])
    return Tidied(listed=listed, usable=frozenset(usable), error=failure)
