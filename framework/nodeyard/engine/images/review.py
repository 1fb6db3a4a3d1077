"""Moving every version on, at a start and after any change to one."""

from collections.abc import Iterable, Iterator

from nodeyard.engine import leases
from nodeyard.engine.calls import Call
from nodeyard.engine.images import builds, checks, tidying, uploads, versions
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.model.records import ImageRecord, LeaseState, Upload, UploadState, Version


def recover(
    state: State, images: Iterable[ImageRecord], known: Iterable[Version], sent: Iterable[Upload]
) -> None:
    """Take in the records. `resume` follows, once the config is in force."""
    state.images = {record.id: record for record in images}
    state.versions = {each.id: each for each in sorted(known, key=lambda each: each.serial)}
    state.uploads = {each.id: each for each in sent if each.version in state.versions}
    for version in state.versions.values():
        record = state.images.setdefault(version.image, ImageRecord(id=version.image))
        record.last_number = max(record.last_number, version.number)


def resume(state: State) -> None:
    for version in state.versions.values():
        if version.building:
            builds.failed(state, version, "a restart interrupted its build")
        for name in version.pending if version.folder is None else ():
            if not uploads.live(state, version, name):
                uploads.abandon(state, version, name, "the record of its upload cannot be read")
    for lease in state.leases.values():
        if lease.checks and lease.checks not in state.uploads:
            leases.close(state, lease, LeaseState.RELEASED, "what it checks has no record")
    for upload in state.uploads.values():
        if upload.state is UploadState.SENDING:
            uploads.interrupted(state, upload)
        if upload.image_id is None and (provider := state.providers.get(upload.provider)):
            provider.shelf.visible_after[upload.id] = state.now + provider.policy.listing_lag


def review(state: State) -> None:
    if state.policy.lasting:
        _follow_the_config(state)
        for upload in list(state.uploads.values()):
            provider = state.providers.get(upload.provider)
            if provider and upload.state in (UploadState.CHECKING, UploadState.READY):
                checks.review(state, provider, upload)
        versions.clear_away(state)
        for image in state.policy.images:
            builds.schedule(state, image)
        _raise_alarms(state)
    for provider in state.providers.values():
        uploads.choose_current(state, provider)


def next_calls(state: State, provider: Provider) -> Iterator[Call]:
    has_work = state.uploads or state.policy.images or provider.shelf.listed
    if has_work and state.policy.lasting and not provider.misdirected:
        yield from uploads.next_calls(state, provider)
        yield from checks.next_calls(state, provider)
        if tidy := tidying.next_call(state, provider):
            yield tidy


def _follow_the_config(state: State) -> None:
    for version in state.versions.values():
        policy = state.policy.images.get(version.image)
        for name in [
            each for each in version.pending if not policy or each not in policy.providers
        ]:
            uploads.abandon(state, version, name, "the config no longer sends it there")
        if version.withdrawn and (build := state.builds.get(version.id)):
            build.cancelled = True
    for upload in state.uploads.values():
        if (provider := state.providers.get(upload.provider)) and provider.draining:
            uploads.delete(state, upload, "its provider has left the config")


def _raise_alarms(state: State) -> None:
    """A failed version matters until a newer one has done better."""
    newest = {each.image: each for each in state.versions.values() if not each.withdrawn}
    raised = [subject for code, subject in state.journal.alarms if code == "image-failed"]
    for image in dict.fromkeys([*raised, *newest]):
        version = newest.get(image) if image in state.policy.images else None
        message = f"{version.id} failed: {version.failure}" if version and version.failure else None
        state.journal.alarm("image-failed", image, message)
