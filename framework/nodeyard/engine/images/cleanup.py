"""Cleans up a provider's images. Each call deletes those that are due, then lists the others."""

from nodeyard.engine.images import uploads
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import CleanUpImages, CleanUpResult, Lane
from nodeyard.engine.state.provider import Provider
from nodeyard.model.ids import was_issued
from nodeyard.model.image_records import Upload, UploadState
from nodeyard.sdk import DriverError, RateLimited
from nodeyard.util.text import listed

_IDLE_SECONDS = 300.0
_DELETES_PER_CALL = 10


def next_call(state: State, provider: Provider) -> CleanUpImages | None:
    images, policy, own = provider.images, provider.policy, _uploads_on(state, provider)
    served = any(provider.name in image.providers for image in state.policy.images.values())
    if not policy.uploads or not (own or served or images.listed) or provider.running[Lane.IMAGES]:
        return None
    gap = max(policy.idle_poll_interval, _IDLE_SECONDS)
    if images.needs_recheck:
        gap = min(max(policy.poll_interval, (images.ended - images.last_activity) / 10), gap)
    elif _surplus(state, provider) or any(each.state is UploadState.DELETING for each in own):
        gap = policy.idle_poll_interval  # Old images are waiting for their last nodes to go.
    if not state.is_due(("images", provider.name), images.ended + gap):
        return None
    due = _deletable(state, provider)
    images.deleting_since = {key: images.deleting_since.get(key, state.now) for key in due}
    delete = [image_id for key in due for image_id in images.listed[key]][:_DELETES_PER_CALL]
    return CleanUpImages(
        provider=provider.name,
        seconds=policy.call_timeout * (len(delete) + 1),
        installation=state.installation,
        providers=state.configured_providers(),
        delete=delete,
    )


def _prune(state: State, provider: Provider, listing: CleanUpResult) -> None:
    """Delete unused versions beyond `keep`, but only if the listing shows the kept ones usable."""
    if (surplus := _surplus(state, provider)) and _may_delete(state, provider):
        in_use = {node.upload for node in provider.nodes.values()}
        for upload in surplus:
            keep = state.policy.images[upload.image].keep
            kept = uploads.good_ones(state, provider, upload.image)[:keep]
            if upload.id not in in_use and all(each.id in listing.usable for each in kept):
                uploads.delete(state, upload, "newer versions have replaced it")


def finished(state: State, call: CleanUpImages, result: CleanUpResult | DriverError) -> None:
    provider = state.providers[call.provider]
    images, name = provider.images, provider.name
    images.ended = state.now
    if isinstance(result, DriverError):
        images.needs_recheck = True
        if not isinstance(result, RateLimited):
            cause = f"the images on {name} cannot be listed: {result}"
            state.journal.provider_alarm("images", name, cause)
        return
    images.listed, images.needs_recheck = result.listed, False
    unknown = [key for key in images.listed if key not in state.uploads]
    leaks = [key for key in unknown if was_issued(key, state.terms, "u")]
    images.sightings = {key: images.sightings.get(key, 0) + 1 for key in leaks}
    if 1 in images.sightings.values():
        images.needs_recheck, images.last_activity = True, state.now
    for upload in _uploads_on(state, provider):
        _compare_with_listing(state, provider, upload, call, result)
    _prune(state, provider, result)
    images.needs_recheck |= bool(_deletable(state, provider))

    troubles = [
        f"{each.version} is missing or unusable, so new nodes do not boot from it"
        for each in _uploads_on(state, provider)
        if each.state is UploadState.READY and images.is_missing(each)
    ]
    if strays := [each for key in unknown if key not in leaks for each in images.listed[key]]:
        troubles.append(f"the store has no record of {listed(strays)}; delete them by hand")
    overdue = state.now - provider.policy.delete_timeout
    stuck = (key for key, since in images.deleting_since.items() if since < overdue)
    if ids := listed(each for key in stuck for each in images.listed.get(key, ())):
        troubles.append(f"{ids} cannot be deleted: {result.error or 'it is still listed'}")
    message = f"images on {name}: {'; '.join(troubles)}" if troubles else None
    state.journal.provider_alarm("images", name, message)


def _compare_with_listing(
    state: State, provider: Provider, upload: Upload, call: CleanUpImages, listing: CleanUpResult
) -> None:
    images, was_missing = provider.images, provider.images.is_missing(upload)
    deleting = upload.state is UploadState.DELETING
    visible_after = images.visible_after.get(upload.id, call.started)
    if upload.id in (listing.usable if upload.state is UploadState.READY else listing.listed):
        del images.misses[upload.id]
        images.visible_after.pop(upload.id, None)
    elif upload.id in images.calls or call.started < visible_after:
        images.needs_recheck |= deleting
    elif deleting and images.misses[upload.id]:
        uploads.drop(state, upload)
        return
    else:
        images.misses[upload.id] += 1
        images.needs_recheck |= not images.is_missing(upload)
    if was_missing != images.is_missing(upload):
        state.dirty.mark_images()


def _deletable(state: State, provider: Provider) -> list[str]:
    images = provider.images
    if not _may_delete(state, provider):
        return []
    due = [key for key, count in images.sightings.items() if count >= 2]
    own = _uploads_on(state, provider)
    due += [u.id for u in own if u.state is UploadState.DELETING and u.id in images.listed]
    # A node may still use a leaked image, since a record is dropped after two listings omit it.
    busy = {*images.calls, *(node.upload for node in state.nodes.values())} if due else set()
    return [key for key in due if key not in busy]


def _may_delete(state: State, provider: Provider) -> bool:
    """Say whether the store reliably shows which nodes use which images."""
    damaged = any(key.startswith(("uploads/", "versions/", "nodes/")) for key in state.unreadable)
    # Nothing says which image a machine without a record runs. A stray suspends the provider.
    unknown = any(each.observed.instances and not each.stray for each in provider.orphans.values())
    return state.is_verified(provider) and not (provider.record.suspended or damaged or unknown)


def _surplus(state: State, provider: Provider) -> list[Upload]:
    return [
        upload
        for name, image in state.policy.images.items()
        for upload in uploads.good_ones(state, provider, name)[image.keep :]
    ]


def _uploads_on(state: State, provider: Provider) -> list[Upload]:
    return [upload for upload in state.uploads.values() if upload.provider == provider.name]
