"""Runs the engine's calls that upload, check and delete images."""

from contextlib import suppress

from nodeyard.engine.state.calls import CheckImage, CleanUpImages, CleanUpResult, SendImage
from nodeyard.runtime.drivers.sanitizer import Sanitizer, is_name
from nodeyard.runtime.images.files import ImageFiles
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
from nodeyard.util.text import quote
from nodeyard.util.units import format_duration


def send(uploader: ImageUploader, files: ImageFiles, call: SendImage) -> str:
    def progress(sent: int) -> None:
        call.begun, call.sent = True, sent
        if call.cancelled:
            raise Rejected("it was cancelled")

    def check_file() -> None:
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
    check_file()
    image_id = uploader.upload(spec, timeout=call.timeout, progress=progress)
    check_file()
    if not is_name(image_id):
        raise TypeError(f"finish and publish must return the image's id, not {quote(image_id)}")
    return image_id


def check(launcher: NodeLauncher, call: CheckImage, sanitizer: Sanitizer) -> str | None:
    """Run the image's check command. Return None if it passes, or else why it failed."""
    with launcher.driver.call():
        process = launcher.execute(call.instance, Command(argv=("sh", "-c", call.command)))
    try:
        status, stdout, stderr = process.collect(call.timeout)
    except TimeoutError:
        return f"it did not end within {format_duration(call.timeout)}"
    if not status:
        return None
    output = sanitizer.output(stdout + stderr)
    return sanitizer.text(f"the exit status was {status}; its output was: {output}")


def clean_up(uploader: ImageUploader, call: CleanUpImages, sanitizer: Sanitizer) -> CleanUpResult:
    failure = None
    for image_id in call.delete:
        try:
            with suppress(NotFound), uploader.driver.call():
                uploader.delete_image(image_id)
        except DriverError as error:
            failure = sanitizer.error(error)
    listed: dict[str, list[str]] = {}
    usable = set()
    with uploader.driver.call():
        for image in checked_listing(uploader.list_images(), Image):
            same_installation = image.tags.get(INSTALLATION_TAG) == call.installation
            other_provider = image.tags.get(PROVIDER_TAG) in call.providers - {call.provider}
            if same_installation and not other_provider and UPLOAD_TAG in image.tags:
                listed.setdefault(image.tags[UPLOAD_TAG], []).append(image.id)
                if image.usable:
                    usable.add(image.tags[UPLOAD_TAG])
    return CleanUpResult(listed=listed, usable=frozenset(usable), error=failure)
