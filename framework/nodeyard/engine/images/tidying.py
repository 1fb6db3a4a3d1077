"""A provider's rounds for images: one call deletes what is due, and then lists the rest."""

from nodeyard.engine.calls import Lane, Tidied, TidyImages
from nodeyard.engine.images import uploads
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.model.ids import was_issued
from nodeyard.model.records import Upload, UploadState
from nodeyard.sdk import DriverError, RateLimited
from nodeyard.text import listed

_IDLE_SECONDS = 300.0
_DELETES_IN_A_ROUND = 10


def next_call(state: State, provider: Provider) -> TidyImages | None:
    shelf, policy, own = provider.shelf, provider.policy, _on(state, provider)
    served = any(provider.name in image.providers for image in state.policy.images.values())
    if not policy.uploads or not (own or served or shelf.listed) or provider.running[Lane.IMAGES]:
        return None
    gap = max(policy.idle_poll_interval, _IDLE_SECONDS)
    if shelf.doubts:
        gap = min(max(policy.poll_interval, (shelf.ended - shelf.stirred) / 10), gap)
    elif _surplus(state, provider) or any(each.state is UploadState.DELETING for each in own):
        gap = policy.idle_poll_interval  # they wait for their last nodes
    if not state.is_due(("images", provider.name), shelf.ended + gap):
        return None
    due = _deletable(state, provider)
    shelf.deleting_since = {key: shelf.deleting_since.get(key, state.now) for key in due}
    delete = [image_id for key in due for image_id in shelf.listed[key]][:_DELETES_IN_A_ROUND]
    seconds = policy.call_timeout * (len(delete) + 1)
    return TidyImages(
        provider=provider.name, seconds=seconds, installation=state.installation, delete=delete
    )


def _prune(state: State, provider: Provider, seen: Tidied) -> None:
    """Delete the unused versions beyond `keep`, if this listing shows those that stay."""
    if (surplus := _surplus(state, provider)) and _may_delete(state, provider):
        in_use = {node.upload for node in provider.nodes.values()}
        for upload in surplus:
            keep = state.policy.images[upload.image].keep
            kept = uploads.good_ones(state, provider, upload.image)[:keep]
            if upload.id not in in_use and all(each.id in seen.usable for each in kept):
                uploads.delete(state, upload, "newer versions have taken its place")


def finished(
    state: State, provider: Provider, call: TidyImages, result: Tidied | DriverError
) -> None:
    shelf, name = provider.shelf, provider.name
    shelf.ended = state.now
    if isinstance(result, DriverError):
        shelf.doubts = True
        if not isinstance(result, RateLimited):
            cause = f"the images on {name} cannot be listed: {result}"
            state.journal.alarm("images", name, cause, provider=name)
        return
    shelf.listed, shelf.doubts = result.listed, False
    unknown = [key for key in shelf.listed if key not in state.uploads]
    leaks = [key for key in unknown if was_issued(key, state.terms, "u")]
    shelf.sightings = {key: shelf.sightings.get(key, 0) + 1 for key in leaks}
    if 1 in shelf.sightings.values():
        shelf.doubts, shelf.stirred = True, state.now
    for upload in _on(state, provider):
        _compare(state, provider, upload, call, result)
    _prune(state, provider, result)
    shelf.doubts |= bool(_deletable(state, provider))

    troubles = [
        f"{each.version} has gone or is unusable, so it does not serve"
        for each in _on(state, provider)
        if each.state is UploadState.READY and shelf.is_missing(each)
    ]
    if strays := [each for key in unknown if key not in leaks for each in shelf.listed[key]]:
        troubles.append(f"this store never made {listed(strays)}; delete them there by hand")
    overdue = state.now - provider.policy.delete_timeout
    if stuck := [
        k for k, since in shelf.deleting_since.items() if since < overdue and k in shelf.listed
    ]:
        ids = listed(each for key in stuck for each in shelf.listed[key])
        troubles.append(f"{ids} cannot be deleted: {result.error or 'it stays'}")
    message = f"among the images on {name}, {'; '.join(troubles)}" if troubles else None
    state.journal.alarm("images", name, message, provider=name)


def _compare(
    state: State, provider: Provider, upload: Upload, call: TidyImages, seen: Tidied
) -> None:
    shelf, was_missing = provider.shelf, provider.shelf.is_missing(upload)
    deleting = upload.state is UploadState.DELETING
    if upload.id in (seen.usable if upload.state is UploadState.READY else seen.listed):
        del shelf.misses[upload.id]
        shelf.visible_after.pop(upload.id, None)
    elif upload.id in shelf.calls or call.started < shelf.visible_after.get(
        upload.id, call.started
    ):
        shelf.doubts |= deleting
    elif deleting and shelf.misses[upload.id]:
        uploads.drop(state, upload)
        return
    else:
        shelf.misses[upload.id] += 1
        shelf.doubts |= not shelf.is_missing(upload)
    state.review_images |= was_missing != shelf.is_missing(upload)


def _deletable(state: State, provider: Provider) -> list[str]:
    shelf = provider.shelf
    if not _may_delete(state, provider):
        return []
    due = [key for key, count in shelf.sightings.items() if count >= 2]
    deleting = (each.id for each in _on(state, provider) if each.state is UploadState.DELETING)
    due += [key for key in deleting if key in shelf.listed]
    # A leak can be in use too: its record goes when two listings have left it out.
    busy = {*shelf.calls, *(node.upload for node in provider.nodes.values())} if due else set()
    return [key for key in due if key not in busy]


def _may_delete(state: State, provider: Provider) -> bool:
    """Say whether the store can be trusted to know who uses what."""
    damaged = any(key.startswith(("uploads/", "versions/", "nodes/")) for key in state.unreadable)
    return state.is_vetted(provider) and not (provider.record.suspended or damaged)


def _surplus(state: State, provider: Provider) -> list[Upload]:
    return [
        upload
        for name, image in state.policy.images.items()
        for upload in uploads.good_ones(state, provider, name)[image.keep :]
    ]


def _on(state: State, provider: Provider) -> list[Upload]:
    return [upload for upload in state.uploads.values() if upload.provider == provider.name]
