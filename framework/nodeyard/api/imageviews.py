"""What responses carry about images. These names and fields are public."""

from typing import Self

from pydantic import BaseModel, Field

from nodeyard.api.views import Page, Time
from nodeyard.engine.calls import SendImage
from nodeyard.engine.images import uploads, versions
from nodeyard.engine.state import State
from nodeyard.model import records
from nodeyard.model.records import UploadState
from nodeyard.units import format_time

STATES = ("building", "uploading", "checking", "ready", "failed", "deleting")


class Upload(BaseModel):
    """A version on one provider."""

    provider: str
    state: str = Field(description="uploading, checking, ready, missing, failed or deleting.")
    reason: str
    current: bool = Field(description="Whether new nodes boot it.")
    image_id: str | None
    sent: int = Field(description="Bytes.")

    @classmethod
    def of(cls, state: State, version: records.Version, name: str) -> Self:
        provider = state.providers.get(name)
        own = [each for each in state.uploads_of(version) if each.provider == name]
        upload = uploads.live(state, version, name) or (
            own[-1] if own and name not in version.pending else None
        )
        word, reason, sent = "uploading", "it waits for its turn", 0
        if upload:
            word, reason, sent = upload.state, upload.reason, version.size * bool(upload.image_id)
            lease = state.leases.get(upload.lease or "")
            if upload.state is UploadState.CHECKING and lease:
                reason = f"lease {lease.id} checks it: {lease.reason}"
            elif provider and isinstance(call := provider.shelf.calls.get(upload.id), SendImage):
                sent = call.sent
            elif (
                provider and upload.state is UploadState.READY and provider.shelf.is_missing(upload)
            ):
                word, reason = "missing", "the provider no longer lists it as usable"
        elif provider and (trouble := provider.condition()[1]):
            reason += f": {trouble}"
        if name in version.failures:
            word, reason = "failed", version.failures[name]
        newest = uploads.good_ones(state, provider, version.image)[:1] if provider else []
        return cls(
            provider=name,
            state=word,
            reason=reason,
            current=newest == [upload],
            image_id=upload.image_id if upload else None,
            sent=sent,
        )


class ImageVersion(BaseModel):
    image: str
    version: int
    state: str = Field(description="It is `ready` once it has settled, and serves on any provider.")
    reason: str | None = Field(description="What has gone wrong, if anything has.")
    format: str
    size: int
    created_at: Time
    uploads: list[Upload]

    @classmethod
    def of(cls, state: State, version: records.Version) -> Self:
        held = (each.provider for each in state.uploads_of(version))
        names = sorted({*version.pending, *version.failures, *held})
        return cls(
            image=version.image,
            version=version.number,
            state=versions.condition(state, version),
            reason=version.failure,
            format=version.format,
            size=version.size,
            created_at=format_time(version.created_at),
            uploads=[Upload.of(state, version, name) for name in names],
        )


class ImageVersionPage(Page[ImageVersion]):
    pass
