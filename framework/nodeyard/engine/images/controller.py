"""Advances every image version to its next state, at startup and after any change."""

from collections.abc import Collection, Iterator

from nodeyard.engine.images import builds, cleanup, uploads, verification, versions
from nodeyard.engine.leases import leases
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import AnyCall, SendImage
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.quarantine import IMAGES, blaming
from nodeyard.model.codec import Stored
from nodeyard.model.image_records import UploadState
from nodeyard.model.records import Lease, LeaseState
from nodeyard.util.text import listed


def recover(state: State, stored: Stored) -> None:
    """Load the stored records. `resume` runs later, once the config has been applied."""
    versions.recover(state, stored)
    uploads.recover(state, stored)


@blaming(IMAGES)
def resume(state: State, calls: Collection[AnyCall]) -> list[SendImage]:
    """Keep the builds and uploads in `calls`, mark others interrupted, and return the uploads."""
    if IMAGES in state.quarantined:
        return []
    builds.resume(state, calls)
    sending = {call.upload: call for call in calls if isinstance(call, SendImage)}
    for call in sending.values():
        state.providers[call.provider].images.calls[call.upload] = call
    for version in state.versions.values():
        if version.building and version.id not in state.builds:
            builds.failed(state, version, "a restart interrupted its build")
        for name in version.pending if version.folder is None else ():
            if not uploads.live(state, version, name):
                uploads.abandon(state, version, name, "the record of its upload cannot be read")
    for lease in state.leases.values():
        if lease.checks and lease.checks not in state.uploads:
            leases.close(state, lease, LeaseState.RELEASED, "its upload has no record")
    for upload in state.uploads.values():
        if upload.state is UploadState.SENDING and upload.id not in sending:
            uploads.interrupted(state, upload)
        if upload.image_id is None and (provider := state.providers.get(upload.provider)):
            provider.images.visible_after[upload.id] = state.now + provider.policy.listing_lag
    return list(sending.values())


def _manages_images(state: State) -> bool:
    return state.policy.permanent and IMAGES not in state.quarantined


def mark(state: State) -> None:
    state.dirty.mark_images()


def lease_changed(state: State, lease: Lease) -> None:
    if lease.kind.tests_image:
        mark(state)


def count_on(state: State, provider: Provider) -> dict[str, int]:
    return {"image": sum(each.provider == provider.name for each in state.uploads.values())}


def subject_of(state: State, call: AnyCall) -> object:
    return IMAGES


def review_if_marked(state: State) -> None:
    if state.dirty.take("images"):
        _review(state)


@blaming(IMAGES)
def _review(state: State) -> None:
    if _manages_images(state):
        if state.config_grace is None:
            _apply_config(state)
        for build in state.builds.values():
            build.cancelled |= state.versions[build.version].withdrawn
        for upload in list(state.uploads.values()):
            provider = state.providers.get(upload.provider)
            if not (provider and provider.in_service and upload.image in state.policy.images):
                continue
            if upload.state in (UploadState.CHECKING, UploadState.READY):
                verification.review(state, provider, upload)
        versions.clean_up(state)
        for image in state.policy.images:
            builds.schedule(state, image)
        _raise_alarms(state)
        _raise_alarms_for_left_out(state)
    for provider in state.providers.values():
        uploads.choose_current(state, provider)


def next_calls(state: State, provider: Provider) -> Iterator[AnyCall]:
    has_work = state.uploads or state.policy.images or provider.images.listed
    if has_work and _manages_images(state) and not provider.identity_mismatch:
        with blaming(IMAGES):
            yield from uploads.next_calls(state, provider)
            yield from verification.next_calls(state, provider)
            if call := cleanup.next_call(state, provider):
                yield call


def _apply_config(state: State) -> None:
    for version in state.versions.values():
        policy = state.policy.images.get(version.image)
        providers = policy.providers if policy else ()
        for name in [each for each in version.pending if each not in providers]:
            uploads.abandon(state, version, name, "the config no longer lists this provider")
    for upload in state.uploads.values():
        if (provider := state.providers.get(upload.provider)) and provider.draining:
            uploads.delete(state, upload, "its provider has left the config")


def _raise_alarms(state: State) -> None:
    """Raise an alarm for each image whose newest version failed, and clear the other alarms."""
    newest = {each.image: each for each in state.versions.values() if not each.withdrawn}
    raised = [subject for code, subject in state.journal.alarms if code == "image-failed"]
    for image in dict.fromkeys([*raised, *newest]):
        version = newest.get(image) if image in state.policy.images else None
        message = f"{version.id} failed: {version.failure}" if version and version.failure else None
        state.journal.alarm("image-failed", image, message)


def _raise_alarms_for_left_out(state: State) -> None:
    messages = {
        version.image: f"{version.id} is not on {listed(names)}; add or build a new version"
        for version in state.versions.values()
        if (names := versions.left_out(state, version))
    }
    raised = [subject for code, subject in state.journal.alarms if code == "image-missing"]
    for image in dict.fromkeys([*raised, *messages]):
        state.journal.alarm("image-missing", image, messages.get(image))
