"""Proving an upload: a lease boots one node from it, and runs the image's check there."""

from collections.abc import Iterator

from nodeyard.engine import leases
from nodeyard.engine.calls import CheckImage
from nodeyard.engine.errors import Refused
from nodeyard.engine.images import uploads
from nodeyard.engine.provider import Provider
from nodeyard.engine.state import State
from nodeyard.model.records import LeaseState, Request, Upload, UploadState
from nodeyard.sdk import DriverError, RateLimited, Unsupported

_PATIENCE_SECONDS = 86_400.0
_TRIES = 3
_PAUSE_SECONDS = 5.0


def review(state: State, provider: Provider, upload: Upload) -> None:
    label = _label_for(state, provider, upload)
    if upload.state is UploadState.READY:
        if label and not upload.checked:
            uploads.reopen(state, upload, "a label boots it now, so it needs a check")
        return
    lease, policy = state.leases.get(upload.lease or ""), state.policy.images[upload.image]
    if label is None:
        reason = "it is uploaded; no label here boots it, so it has had no check"
        uploads.put_in_service(state, upload, reason, checked=False)
    elif lease is None:
        _ask_for_a_node(state, upload, label)
    elif lease.state not in (LeaseState.PENDING, LeaseState.ACTIVE):
        uploads.fail(state, upload, f"no node came up from it: {lease.reason}")
    elif lease.state is LeaseState.ACTIVE and policy.check is None:
        uploads.put_in_service(state, upload, "a node has booted from it")


def _label_for(state: State, provider: Provider, upload: Upload) -> str | None:
    # A node of a cluster's label would join it, and be deleted with work on it.
    joining = {each.label for each in state.policy.clusters.values()}
    booting = (name for name, each in provider.policy.labels.items() if each.image == upload.image)
    return next((name for name in booting if name not in joining), None)


def _ask_for_a_node(state: State, upload: Upload, label: str) -> None:
    request = Request(
        nodes={label: 1}, queue_timeout=_PATIENCE_SECONDS, metadata={"image": upload.version}
    )
    try:
        lease = leases.create(state, f"image:{upload.image}", request, None, lasting=True)
    except Refused as refusal:
        uploads.fail(state, upload, f"no node can be had to check it: {refusal}")
        return
    lease.checks, upload.lease = upload.id, lease.id
    state.journal.save(upload)


def next_calls(state: State, provider: Provider) -> Iterator[CheckImage]:
    for upload in state.uploads.values():
        if (upload.provider, upload.state) != (provider.name, UploadState.CHECKING):
            continue
        lease, policy = state.leases.get(upload.lease or ""), state.policy.images.get(upload.image)
        if not (lease and lease.state is LeaseState.ACTIVE and policy and policy.check):
            continue
        if upload.id in provider.shelf.calls or state.timers.when(("recheck", upload.id)):
            continue
        for node in state.nodes_of(lease):
            if instance := state.watches[node.id].instance:
                call = provider.shelf.calls[upload.id] = CheckImage(
                    provider=provider.name,
                    seconds=policy.check_timeout + provider.policy.call_timeout,
                    upload=upload.id,
                    instance=instance,
                    command=policy.check,
                    timeout=policy.check_timeout,
                )
                yield call


def checked(
    state: State, provider: Provider, call: CheckImage, result: str | DriverError | None
) -> None:
    """Take in None for a pass, the command's complaint, or what kept it from running."""
    shelf, upload = provider.shelf, state.uploads.get(call.upload)
    if shelf.calls.get(call.upload) is not call:
        return
    del shelf.calls[call.upload]
    if upload is None or upload.state is not UploadState.CHECKING:
        return
    if result is None:
        uploads.put_in_service(state, upload, "a node has booted from it, and passed the check")
    elif isinstance(result, str):
        uploads.fail(state, upload, f"it failed its check: {result}")
    elif not isinstance(result, RateLimited):
        shelf.check_errors[upload.id] += 1
        # A guest that has just booted may refuse a login until it has fetched its keys.
        if isinstance(result, Unsupported) or shelf.check_errors[upload.id] >= _TRIES:
            uploads.fail(state, upload, f"its check could not be run: {result}")
        else:
            state.after(_PAUSE_SECONDS, ("recheck", upload.id), lambda state: None)
