"""One version on one provider: sent, checked, in service, and deleted."""

from collections.abc import Iterator

from nodeyard.engine import leases, nodes
from nodeyard.engine.calls import ImageFile, Lane, NotStarted, SendImage
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.engine.timers import Slot
from nodeyard.model.records import LeaseState, Upload, UploadState, Version
from nodeyard.sdk import DriverError, Refusal

_AT_ONCE = 4
_TRIES = 3
_PAUSE_SECONDS = 10.0


def next_calls(state: State, provider: Provider) -> Iterator[SendImage]:
    if not provider.policy.uploads or not provider.in_service or provider.record.suspended:
        return
    for version in state.versions.values():
        if provider.name not in version.pending or len(provider.running[Lane.UPLOAD]) >= _AT_ONCE:
            continue
        if state.timers.when(_resend(version.id, provider)):
            continue
        if (policy := state.policy.images.get(version.image)) and not live(
            state, version, provider.name
        ):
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
    call = provider.shelf.calls[upload.id] = SendImage(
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


def sent(state: State, provider: Provider, call: SendImage, result: str | DriverError) -> None:
    if provider.shelf.calls.pop(call.upload, None) is None or call.upload not in state.uploads:
        return
    upload, call.cancelled = state.uploads[call.upload], True
    provider.shelf.visible_after[upload.id] = state.now + provider.policy.listing_lag
    provider.shelf.stirred = state.now
    if upload.state is not UploadState.SENDING:
        return
    if isinstance(result, NotStarted):
        state.versions[upload.version].tries[provider.name] -= 1
        state.journal.save(state.versions[upload.version])
        drop(state, upload)
    elif isinstance(result, DriverError) and _is_worth_repeating(state, call, result):
        # Its first call cannot be repeated under the same id, since that may have worked.
        delete(state, upload, f"its upload did not begin: {result}")
        state.after(_PAUSE_SECONDS, _resend(upload.version, provider), lambda state: None)
    elif isinstance(result, DriverError):
        fail(state, upload, f"its upload failed: {result}")
    else:
        upload.image_id = result
        move(
            state,
            upload,
            UploadState.CHECKING,
            "uploaded",
            "it is uploaded, and its checksum is right",
        )


def _is_worth_repeating(state: State, call: SendImage, error: DriverError) -> bool:
    tries = state.versions[call.version].tries[call.provider]
    return not call.begun and not isinstance(error, Refusal) and tries < _TRIES


def _resend(version: str, provider: Provider) -> Slot:
    return ("resend", f"{version}/{provider.name}")


def interrupted(state: State, upload: Upload) -> None:
    """Start afresh, since nothing is known of how far an earlier term got."""
    version = state.versions[upload.version]
    if version.tries.get(upload.provider, 0) >= _TRIES:
        fail(state, upload, f"restarts interrupted its upload {_TRIES} times")
    else:
        delete(state, upload, "a restart interrupted its upload")


def put_in_service(state: State, upload: Upload, reason: str, *, checked: bool = True) -> None:
    version, upload.checked = state.versions[upload.version], checked
    version.pending = [name for name in version.pending if name != upload.provider]
    state.save_version(version)
    move(state, upload, UploadState.READY, "ready", reason)


def reopen(state: State, upload: Upload, reason: str) -> None:
    version, upload.lease = state.versions[upload.version], None
    version.pending.append(upload.provider)
    state.save_version(version)
    move(state, upload, UploadState.CHECKING, "checking", reason)


def fail(state: State, upload: Upload, cause: str) -> None:
    abandon(state, state.versions[upload.version], upload.provider, cause)


def abandon(state: State, version: Version, provider: str, cause: str) -> None:
    version.failures[provider] = cause
    version.pending = [name for name in version.pending if name != provider]
    state.save_version(version)
    note(state, version, provider, "failed", cause)
    if upload := live(state, version, provider):
        delete(state, upload, cause)


def delete(state: State, upload: Upload, reason: str) -> None:
    if upload.state is UploadState.DELETING:
        return
    move(state, upload, UploadState.DELETING, "deleting", reason)
    if provider := state.providers.get(upload.provider):
        provider.shelf.stirred, provider.shelf.doubts = state.now, True
        if isinstance(call := provider.shelf.calls.get(upload.id), SendImage):
            call.cancelled = True
        nodes.review_unused(state, provider)


def drop(state: State, upload: Upload) -> None:
    del state.uploads[upload.id]
    state.journal.drop(upload)
    state.review_images = True
    if provider := state.providers.get(upload.provider):
        shelf = provider.shelf
        for known in (shelf.misses, shelf.visible_after, shelf.check_errors, shelf.calls):
            known.pop(upload.id, None)


def move(state: State, upload: Upload, target: UploadState, what: str, reason: str) -> None:
    upload.state, upload.reason, state.review_images = target, reason, True
    if target is not UploadState.CHECKING and (lease := state.leases.get(upload.lease or "")):
        leases.close(state, lease, LeaseState.RELEASED, f"the check of {upload.version} is over")
    state.journal.save(upload)
    note(state, state.versions[upload.version], upload.provider, what, reason)


def live(state: State, version: Version, provider: str) -> Upload | None:
    own = (each for each in state.uploads_of(version) if each.provider == provider)
    return next((each for each in own if each.state is not UploadState.DELETING), None)


def good_ones(state: State, provider: Provider, image: str) -> list[Upload]:
    """Return those that could serve, newest first."""
    found = (
        each
        for each in state.uploads.values()
        if (each.provider, each.image, each.state) == (provider.name, image, UploadState.READY)
        and not provider.shelf.is_missing(each)
    )
    return sorted(found, key=lambda each: -state.versions[each.version].number)


def choose_current(state: State, provider: Provider) -> None:
    images = {label.image: None for label in provider.policy.labels.values() if label.image}
    proved = {name: [u for u in good_ones(state, provider, name) if u.checked] for name in images}
    current = {name: found[0] for name, found in proved.items() if found}
    if current == provider.shelf.current:
        return
    provider.shelf.current, state.reallocate = current, True
    provider.shelf.stale = {
        node.id: None
        for node in provider.nodes.values()
        if node.state.is_unused
        and (upload := provider.upload_for(node.label))
        and node.upload != upload.id
    }
    # The image may have been why they failed.
    for name, label in provider.policy.labels.items():
        if label.image:
            provider.backoffs.pop(name, None)


def note(state: State, version: Version, provider: str | None, what: str, message: str) -> None:
    details = {"image": version.image, "version": version.number}
    state.journal.note(
        f"image.{what}", f"{version.id}: {message}", provider=provider, details=details
    )
