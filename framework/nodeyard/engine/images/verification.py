"""Tests an upload: a lease boots one node from it, and the image's check command runs there."""

from collections.abc import Iterator

from nodeyard.engine.images import uploads
from nodeyard.engine.leases import leases
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import CheckImage
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.provider import Provider
from nodeyard.model.image_records import Upload, UploadState
from nodeyard.model.records import LeaseState, Request
from nodeyard.sdk import DriverError, RateLimited, Unsupported

_QUEUE_TIMEOUT_SECONDS = 86_400.0
_MAX_ATTEMPTS = 3
_RETRY_SECONDS = 5.0


def review(state: State, provider: Provider, upload: Upload) -> None:
    label = _label_for(state, provider, upload)
    if upload.state is UploadState.READY:
        if label and not upload.checked:
            uploads.reopen(state, upload, "a label now uses it, so it must be checked")
        return
    lease, policy = state.leases.get(upload.lease or ""), state.policy.images[upload.image]
    if label is None:
        reason = "it is uploaded; no label on this provider uses it, so it was not checked"
        uploads.put_in_service(state, upload, reason, checked=False)
    elif lease is None:
        _request_test_node(state, upload, label)
    elif lease.state not in (LeaseState.PENDING, LeaseState.ACTIVE):
        uploads.fail(state, upload, f"no test node booted from it: {lease.reason}")
    elif lease.state is LeaseState.ACTIVE and policy.check is None:
        uploads.put_in_service(state, upload, "a node has booted from it")


def _label_for(state: State, provider: Provider, upload: Upload) -> str | None:
    # Avoid clusters' labels: the test node would join the cluster and be deleted while busy.
    cluster_labels = {each.label for each in state.policy.clusters.values()}
    booting = (name for name, each in provider.policy.labels.items() if each.image == upload.image)
    return next((name for name in booting if name not in cluster_labels), None)


def _request_test_node(state: State, upload: Upload, label: str) -> None:
    metadata = {"image": upload.version}
    request = Request(nodes={label: 1}, queue_timeout=_QUEUE_TIMEOUT_SECONDS, metadata=metadata)
    try:
        lease = leases.create(state, f"image:{upload.image}", request, None, managed=True)
    except Refused as refusal:
        uploads.fail(state, upload, f"no test node can be launched: {refusal}")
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
        if upload.id in provider.images.calls or state.timers.when(("recheck", upload.id)):
            continue
        for node in state.nodes_of(lease):
            if instance := state.statuses[node.id].instance:
                call = provider.images.calls[upload.id] = CheckImage(
                    provider=provider.name,
                    seconds=policy.check_timeout + provider.policy.call_timeout,
                    upload=upload.id,
                    instance=instance,
                    command=policy.check,
                    timeout=policy.check_timeout,
                )
                yield call


def checked(state: State, call: CheckImage, result: str | DriverError | None) -> None:
    """Handle a check's result: None if it passed, text if it failed, an error if it did not run."""
    images, upload = state.providers[call.provider].images, state.uploads.get(call.upload)
    if images.calls.get(call.upload) is not call:
        return
    del images.calls[call.upload]
    if upload is None or upload.state is not UploadState.CHECKING:
        return
    if result is None:
        uploads.put_in_service(state, upload, "a node has booted from it, and passed the check")
    elif isinstance(result, str):
        uploads.fail(state, upload, f"it failed its check: {result}")
    elif not isinstance(result, RateLimited):
        images.check_errors[upload.id] += 1
        # A guest that has just booted may refuse a login until it has fetched its keys.
        if isinstance(result, Unsupported) or images.check_errors[upload.id] >= _MAX_ATTEMPTS:
            uploads.fail(state, upload, f"its check could not be run: {result}")
        else:
            state.after(_RETRY_SECONDS, ("recheck", upload.id), lambda state: None)
