"""A version's life: added or built, withdrawn, and dropped."""

from nodeyard.engine.calls import Discard, ImageFile
from nodeyard.engine.errors import Refused
from nodeyard.engine.images import uploads
from nodeyard.engine.policy import ImagePolicy
from nodeyard.engine.state import State
from nodeyard.model.ids import serial_of
from nodeyard.model.records import ImageRecord, Upload, UploadState, Version
from nodeyard.text import listed, quote, suggestion

_FAILED_KEPT = 10


def policy_of(state: State, image: str) -> ImagePolicy:
    """Return the settings of an image that can be given a new version, or refuse."""
    if not state.policy.lasting:
        raise Refused("temporary-server", "this server lives inside one `nodeyard run`")
    if image not in state.policy.images:
        hint = suggestion(image, state.policy.images)
        raise Refused("not-found", f"the config has no image {quote(image)}{hint}")
    return state.policy.images[image]


def with_key(state: State, image: str, key: str | None) -> Version | None:
    found = (
        each for each in state.versions.values() if key and (each.image, each.key) == (image, key)
    )
    return next(found, None)


def add(state: State, image: str, file: ImageFile, key: str | None = None) -> Version:
    """Make a version of a file that has been checked. The file is the engine's from now on."""
    if earlier := with_key(state, image, key):
        state.journal.batch.calls.append(Discard(folder=file.folder))
        return earlier
    version = create(state, image, key)
    take_file(state, version, file)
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
    state.save_version(version)
    return version


def take_file(state: State, version: Version, file: ImageFile) -> None:
    policy = state.policy.images.get(version.image)
    version.folder, version.size, version.stamp = file.folder, file.size, file.stamp
    version.pending = list(policy.providers) if policy else []
    state.save_version(version)
    uploads.note(state, version, None, "added", f"it goes to {listed(version.pending)}")


def withdraw(state: State, image: str, number: int, *, force: bool = False) -> Version:
    """Stop using a version, so that the one before it serves. It goes when no node uses it."""
    version = state.find_version(image, number)
    own = state.uploads_of(version)
    only = [each.provider for each in own if _is_the_last_good_one(state, each)]
    policy = state.policy.images.get(image)
    only = [name for name in only if policy and name in policy.providers]
    if only and not force:
        raise Refused(
            "wrong-state",
            f"{version.id} is the last good version on {listed(only)}; add another, or force it",
        )
    if not version.withdrawn:
        version.withdrawn, version.pending = True, []
        state.save_version(version)
        uploads.note(state, version, None, "withdrawn", "an operator deleted it")
    for upload in own:
        uploads.delete(state, upload, "an operator deleted the version")
        if force and upload.provider not in state.policy.providers:
            uploads.drop(state, upload)
    return version


def clear_away(state: State) -> None:
    """Let go of files that have been sent, and of versions that have nothing left."""
    failed: dict[str, list[Version]] = {}
    for version in list(state.versions.values()):
        own = state.uploads_of(version)
        sent = {each.provider for each in own if each.state is UploadState.CHECKING}
        if version.folder and not version.building and sent.issuperset(version.pending):
            state.journal.batch.calls.append(Discard(folder=version.folder))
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
    """Return one word for how the version is doing."""
    states = {each.provider: each.state for each in state.uploads_of(version)}
    if version.withdrawn:
        return "deleting"
    if version.building:
        return "building"
    if version.pending:
        sent = all(states.get(name) is UploadState.CHECKING for name in version.pending)
        return "checking" if sent else "uploading"
    if UploadState.READY in states.values():
        return "ready"
    return "failed" if version.failure else "deleting"


def _is_the_last_good_one(state: State, upload: Upload) -> bool:
    provider = state.providers.get(upload.provider)
    return provider is not None and uploads.good_ones(state, provider, upload.image) == [upload]


def _drop(state: State, version: Version) -> None:
    del state.versions[version.id]
    state.journal.drop(version)
    uploads.note(state, version, None, "gone", "nothing is left of it")
