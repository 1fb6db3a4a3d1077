"""An image version's lifecycle: added or built, withdrawn, and dropped."""

from nodeyard.engine.images import uploads
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import Discard, ImageFile
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.policy import ImagePolicy
from nodeyard.engine.state.quarantine import IMAGES
from nodeyard.model.codec import Stored
from nodeyard.model.ids import serial_of
from nodeyard.model.image_records import ImageRecord, Upload, UploadState, Version
from nodeyard.util.text import listed, quote, suggestion

_FAILED_KEPT = 10


def recover(state: State, stored: Stored) -> None:
    state.images.update({record.id: record for record in stored.all(ImageRecord)})
    for version in sorted(stored.all(Version), key=lambda each: each.serial):
        state.versions[version.id] = version
        record = state.images.setdefault(version.image, ImageRecord(id=version.image))
        record.last_number = max(record.last_number, version.number)


def policy_of(state: State, image: str) -> ImagePolicy:
    """Return the settings of an image that can be given a new version, or refuse."""
    if not state.policy.permanent:
        raise Refused("temporary-server", "this server is temporary; images need `nodeyard serve`")
    if IMAGES in state.quarantined:
        message = "because of a bug, the server does not manage images until it is restarted"
        raise Refused("internal-error", message)
    if image not in state.policy.images:
        hint = suggestion(image, state.policy.images)
        raise Refused("not-found", f"the config has no image {quote(image)}{hint}")
    return state.policy.images[image]


def with_key(state: State, image: str, key: str | None) -> Version | None:
    found = (each for each in state.versions.values() if (each.image, each.key) == (image, key))
    return next(found, None) if key else None


def add(state: State, image: str, file: ImageFile, key: str | None = None) -> Version:
    """Create a version from a validated file. The engine now owns the file, and will delete it."""
    if earlier := with_key(state, image, key):
        state.journal.request(Discard(folder=file.folder))
        return earlier
    version = create(state, image, key)
    attach_file(state, version, file)
    return version


def create(state: State, image: str, key: str | None) -> Version:
    policy = policy_of(state, image)
    record = state.images.setdefault(image, ImageRecord(id=image))
    record.last_number += 1
    record.renewed_at = state.journal.wall
    version = state.versions[f"{image}:{record.last_number}"] = Version(
        id=f"{image}:{record.last_number}",
        image=image,
        number=record.last_number,
        serial=serial_of(state.issue_id("v")),
        format=policy.format,
        created_at=state.journal.wall,
        key=key,
    )
    state.journal.save(record)
    uploads.save_version(state, version)
    return version


def attach_file(state: State, version: Version, file: ImageFile) -> None:
    policy = state.policy.images.get(version.image)
    version.folder, version.size, version.stamp = file.folder, file.size, file.stamp
    version.pending = list(policy.providers) if policy else []
    uploads.save_version(state, version)
    uploads.note(state, version, None, "added", f"it will be uploaded to {listed(version.pending)}")


def withdraw(state: State, image: str, number: int, *, force: bool = False) -> Version:
    """Fall back to the previous version. This one is deleted once no node uses it."""
    version = state.find_version(image, number)
    own = state.uploads_of(version)
    policy = state.policy.images.get(image)
    configured = (each for each in own if policy and each.provider in policy.providers)
    last_on = [each.provider for each in configured if _is_last_usable(state, each)]
    if last_on and not force:
        raise Refused(
            "wrong-state",
            f"{version.id} is the last good version on {listed(last_on)}; add one, or use --force",
        )
    if not version.withdrawn:
        version.withdrawn, version.pending = True, []
        uploads.save_version(state, version)
        uploads.note(state, version, None, "withdrawn", "an operator deleted it")
    for upload in own:
        uploads.delete(state, upload, "an operator deleted the version")
        if force and upload.provider not in state.policy.providers:
            uploads.drop(state, upload)
    return version


def clean_up(state: State) -> None:
    """Delete local files that every provider has received, and drop versions with no uploads."""
    failed: dict[str, list[Version]] = {}
    for version in list(state.versions.values()):
        own = state.uploads_of(version)
        sent = {each.provider for each in own if each.state is UploadState.CHECKING}
        if version.folder and not version.building and sent.issuperset(version.pending):
            state.journal.request(Discard(folder=version.folder))
            version.folder = None
            state.journal.save(version)
        if not (own or version.pending or version.building):
            if version.withdrawn or not version.failure:
                _drop(state, version)
            else:
                failed.setdefault(version.image, []).append(version)
    for versions in failed.values():
        for version in versions[:-_FAILED_KEPT]:
            _drop(state, version)


def condition(state: State, version: Version) -> str:
    states = {each.provider: each.state for each in state.uploads_of(version)}
    if version.withdrawn:
        return "deleting"
    if version.building:
        return "building"
    if version.pending:
        sent = all(states.get(name) is UploadState.CHECKING for name in version.pending)
        return "checking" if sent else "uploading"
    if ready := _ready_uploads(state, version):
        return "missing" if all(_has_vanished(state, each) for each in ready) else "ready"
    return "failed" if version.failure else "deleting"


def trouble(state: State, version: Version) -> str | None:
    """Say where the version has failed, and where it is missing."""
    vanished = [it.provider for it in _ready_uploads(state, version) if _has_vanished(state, it)]
    missing = sorted({*vanished, *left_out(state, version)})
    causes = (version.failure, missing and f"it is missing from {listed(missing)}")
    return "; ".join(cause for cause in causes if cause) or None


def left_out(state: State, version: Version) -> list[str]:
    """Return the image's providers that lack its newest version and are not going to get it."""
    policy = state.policy.images.get(version.image)
    if not (policy and _ready_uploads(state, version)):
        return []
    known = _sent_to(state, version)
    lacking = [name for name in policy.providers if name not in known]
    newer = (
        each
        for each in state.versions.values()
        if each.image == version.image and each.number > version.number
    )
    is_superseded = lacking and any(
        not (it.withdrawn or it.building or it.build_failure) for it in newer
    )
    return [] if is_superseded else lacking


def providers_of(state: State, version: Version) -> set[str]:
    """Return the providers that have the version, or that should have it."""
    return {*_sent_to(state, version), *left_out(state, version)}


def _sent_to(state: State, version: Version) -> set[str]:
    return {*version.pending, *version.failures, *(it.provider for it in state.uploads_of(version))}


def _ready_uploads(state: State, version: Version) -> list[Upload]:
    return [each for each in state.uploads_of(version) if each.state is UploadState.READY]


def _has_vanished(state: State, upload: Upload) -> bool:
    provider = state.providers.get(upload.provider)
    return provider is not None and provider.images.is_missing(upload)


def _is_last_usable(state: State, upload: Upload) -> bool:
    provider = state.providers.get(upload.provider)
    return provider is not None and uploads.good_ones(state, provider, upload.image) == [upload]


def _drop(state: State, version: Version) -> None:
    del state.versions[version.id]
    state.journal.drop(version)
    uploads.note(state, version, None, "gone", "it has been removed from every provider")
