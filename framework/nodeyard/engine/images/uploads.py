"""The lifecycle of an upload, which is one version on one provider: send, check, use, delete."""

from collections.abc import Iterator

from nodeyard.engine.leases import leases
from nodeyard.engine.nodes import nodes
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import ImageFile, Lane, NotStarted, SendImage
from nodeyard.engine.state.provider import Provider
from nodeyard.engine.state.timers import Slot
from nodeyard.model.codec import Stored
from nodeyard.model.image_records import Upload, UploadState, Version
from nodeyard.model.records import LeaseState
from nodeyard.sdk import DriverError, Refusal

_CONCURRENT_UPLOADS = 4
_MAX_ATTEMPTS = 3
_RETRY_SECONDS = 10.0


def recover(state: State, stored: Stored) -> None:
    state.uploads.update({u.id: u for u in stored.all(Upload) if u.version in state.versions})


def save_version(state: State, version: Version) -> None:
    state.journal.save(version)
    state.dirty.mark_images()


def next_calls(state: State, provider: Provider) -> Iterator[SendImage]:
    if not provider.policy.uploads or not provider.in_service or provider.record.suspended:
        return
    for version in state.versions.values():
        if (
            provider.name not in version.pending
            or len(provider.running[Lane.UPLOAD]) >= _CONCURRENT_UPLOADS
        ):
            continue
        if state.timers.when(_retry_timer(version.id, provider)):
            continue
        policy = state.policy.images.get(version.image)
        if policy and provider.name in policy.providers and not live(state, version, provider.name):
            yield _send(state, provider, version, policy.upload_timeout)


def _send(state: State, provider: Provider, version: Version, timeout: float) -> SendImage:
    assert version.folder
    upload = Upload(
        id=state.issue_id("u"), version=version.id, image=version.image, provider=provider.name
    )
    state.uploads[upload.id] = upload
    version.tries[provider.name] = version.tries.get(provider.name, 0) + 1
    state.journal.save(upload)
    state.journal.save(version)
    call = provider.images.calls[upload.id] = SendImage(
        provider=provider.name,
        seconds=timeout + 2 * provider.policy.call_timeout,
        installation=state.installation,
        upload=upload.id,
        version=version.id,
        format=version.format,
        file=ImageFile(folder=version.folder, size=version.size, stamp=version.stamp),
        timeout=timeout,
    )
    return call


def sent(state: State, call: SendImage, result: str | DriverError) -> None:
    provider = state.providers[call.provider]
    if provider.images.calls.pop(call.upload, None) is None or call.upload not in state.uploads:
        return
    upload, call.cancelled = state.uploads[call.upload], True
    provider.images.visible_after[upload.id] = state.now + provider.policy.listing_lag
    provider.images.last_activity = state.now
    if upload.state is not UploadState.SENDING:
        return
    if isinstance(result, NotStarted):
        state.versions[upload.version].tries[provider.name] -= 1
        state.journal.save(state.versions[upload.version])
        drop(state, upload)
    elif isinstance(result, DriverError) and _should_retry(state, call, result):
        # Retry under a new upload id, because the failed call may have taken effect.
        delete(state, upload, f"its upload did not begin: {result}")
        state.after(_RETRY_SECONDS, _retry_timer(upload.version, provider), lambda state: None)
    elif isinstance(result, DriverError):
        fail(state, upload, f"its upload failed: {result}")
    else:
        upload.image_id = result
        reason = "it is uploaded, and its checksum is right"
        _set_state(state, upload, UploadState.CHECKING, "uploaded", reason)


def _should_retry(state: State, call: SendImage, error: DriverError) -> bool:
    tries = state.versions[call.version].tries[call.provider]
    return not call.begun and not isinstance(error, Refusal) and tries < _MAX_ATTEMPTS


def _retry_timer(version: str, provider: Provider) -> Slot:
    return ("resend", f"{version}/{provider.name}")


def interrupted(state: State, upload: Upload) -> None:
    """Restart an upload from the beginning, since its progress was lost when the server stopped."""
    version = state.versions[upload.version]
    if version.tries.get(upload.provider, 0) >= _MAX_ATTEMPTS:
        fail(state, upload, f"restarts interrupted its upload {_MAX_ATTEMPTS} times")
    else:
        delete(state, upload, "a restart interrupted its upload")


def put_in_service(state: State, upload: Upload, reason: str, *, checked: bool = True) -> None:
    version, upload.checked = state.versions[upload.version], checked
    version.pending = [name for name in version.pending if name != upload.provider]
    save_version(state, version)
    _set_state(state, upload, UploadState.READY, "ready", reason)


def reopen(state: State, upload: Upload, reason: str) -> None:
    version, upload.lease = state.versions[upload.version], None
    version.pending.append(upload.provider)
    save_version(state, version)
    _set_state(state, upload, UploadState.CHECKING, "checking", reason)


def fail(state: State, upload: Upload, cause: str) -> None:
    abandon(state, state.versions[upload.version], upload.provider, cause)


def abandon(state: State, version: Version, provider: str, cause: str) -> None:
    version.failures[provider] = cause
    version.pending = [name for name in version.pending if name != provider]
    save_version(state, version)
    note(state, version, provider, "failed", cause)
    if upload := live(state, version, provider):
        delete(state, upload, cause)


def delete(state: State, upload: Upload, reason: str) -> None:
    if upload.state is UploadState.DELETING:
        return
    _set_state(state, upload, UploadState.DELETING, "deleting", reason)
    if provider := state.providers.get(upload.provider):
        provider.images.last_activity, provider.images.needs_recheck = state.now, True
        if isinstance(call := provider.images.calls.get(upload.id), SendImage):
            call.cancelled = True
        nodes.review_unused(state, provider)


def drop(state: State, upload: Upload) -> None:
    del state.uploads[upload.id]
    state.journal.drop(upload)
    state.dirty.mark_images()
    if provider := state.providers.get(upload.provider):
        images = provider.images
        for known in (images.misses, images.visible_after, images.check_errors, images.calls):
            known.pop(upload.id, None)


def _set_state(state: State, upload: Upload, target: UploadState, event: str, reason: str) -> None:
    upload.state, upload.reason = target, reason
    state.dirty.mark_images()
    if target is not UploadState.CHECKING and (lease := state.leases.get(upload.lease or "")):
        leases.close(state, lease, LeaseState.RELEASED, f"the check of {upload.version} is over")
    state.journal.save(upload)
    note(state, state.versions[upload.version], upload.provider, event, reason)


def live(state: State, version: Version, provider: str) -> Upload | None:
    own = (each for each in state.uploads_of(version) if each.provider == provider)
    return next((each for each in own if each.state is not UploadState.DELETING), None)


def good_ones(state: State, provider: Provider, image: str) -> list[Upload]:
    """Return the image's ready uploads that still exist on the provider, newest first."""
    found = (
        each
        for each in state.uploads.values()
        if (each.provider, each.image, each.state) == (provider.name, image, UploadState.READY)
        and not provider.images.is_missing(each)
    )
    return sorted(found, key=lambda each: -state.versions[each.version].number)


def choose_current(state: State, provider: Provider) -> None:
    images = {label.image: None for label in provider.policy.labels.values() if label.image}
    verified = {name: [u for u in good_ones(state, provider, name) if u.checked] for name in images}
    current = {name: found[0] for name, found in verified.items() if found}
    if current == provider.images.current:
        return
    provider.images.current = current
    state.dirty.mark_allocation()
    provider.images.stale = {
        node.id: None
        for node in provider.nodes.values()
        if node.state.is_unused
        and (upload := provider.upload_for(node.label))
        and node.upload != upload.id
    }
    # Clear launch back-offs, since the previous image may have caused the failures.
    for name, label in provider.policy.labels.items():
        if label.image:
            provider.backoffs.pop(name, None)


def note(state: State, version: Version, provider: str | None, event: str, message: str) -> None:
    details = {"image": version.image, "version": version.number}
    text = f"{version.id}: {message}"
    state.journal.note(f"image.{event}", text, provider=provider, details=details)
