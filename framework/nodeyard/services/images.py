"""Adding, building, showing and deleting the versions of images."""

import os
from collections.abc import AsyncIterable, Awaitable, Callable
from functools import partial
from pathlib import Path

from nodeyard.engine.images import builds, uploads, versions
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import SendImage
from nodeyard.engine.state.errors import Refused
from nodeyard.model.codec import key_for
from nodeyard.model.image_records import UploadState, Version
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.services.base import Service
from nodeyard.services.paging import Paging, chosen_states
from nodeyard.util import disk_formats
from nodeyard.util.text import quote, suggestion
from nodeyard.wire import images as wire

_WRITE_BYTES = 4 << 20


class ImageService(Service):
    def page(
        self, states: list[str] | None, image: str | None, paging: Paging
    ) -> wire.ImageVersionPage:
        state, chosen = self.state, chosen_states(states, wire.VERSION_STATES)
        if image is not None and image not in (known := {*state.policy.images, *state.images}):
            message = f"there is no image {quote(image)}{suggestion(image, known)}"
            raise Refused("not-found", message)
        numbered = (
            (each.serial, each)
            for each in state.versions.values()
            if image in (None, each.image) and versions.condition(state, each) in chosen
        )
        return paging.page(wire.ImageVersionPage, numbered, partial(version_view, state))

    async def get(self, name: str, number: int, wait: float) -> wire.ImageVersion:
        def has_settled(state: State) -> bool:
            found = state.find_version(name, number)
            return not (found.building or found.pending)

        await self.engine.wait_until(key_for(Version, f"{name}:{number}"), has_settled, wait)
        return version_view(self.state, self.state.find_version(name, number))

    async def add_file(self, name: str, body: wire.AddRequest) -> wire.ImageVersion:
        def link(folder: str) -> None:
            try:
                status = os.stat(body.path)
            except OSError as error:
                raise Refused("file-not-found", f"{body.path}: {error.strerror}") from None
            same_time = body.modified_ns in (None, status.st_mtime_ns)
            if not same_time or body.size not in (None, status.st_size):
                raise Refused("file-not-found", f"{body.path} is a different file on the server")
            self.engine.coordinator.image_files.link(folder, Path(body.path))

        return await self._add(
            name, body.key, body.path, lambda folder: self.engine.in_thread(partial(link, folder))
        )

    async def add_stream(
        self, name: str, key: str | None, announced_size: int, chunks: AsyncIterable[bytes]
    ) -> wire.ImageVersion:
        async def write(folder: str) -> None:
            disk_formats.check_size(announced_size)
            with self.engine.coordinator.image_files.path(folder).open("wb") as file:
                buffer = bytearray()
                async for chunk in chunks:
                    buffer += chunk
                    if len(buffer) >= _WRITE_BYTES:
                        disk_formats.check_size(file.tell() + len(buffer))
                        await self.engine.in_thread(partial(file.write, buffer))
                        buffer = bytearray()
                file.write(buffer)
                file.flush()
                await self.engine.in_thread(partial(os.fsync, file.fileno()))

        return await self._add(name, key, "the file", write)

    async def build(self, name: str, key: str | None) -> wire.ImageVersion:
        return await self._change(lambda state: builds.build(state, name, key))

    async def delete(self, name: str, number: int, force: bool) -> wire.ImageVersion:
        return await self._change(lambda state: versions.withdraw(state, name, number, force=force))

    async def _change(self, change: Callable[[State], Version]) -> wire.ImageVersion:
        version = await self.engine.command(change)
        return version_view(self.state, version)

    async def _add(
        self, name: str, key: str | None, shown: str, fill: Callable[[str], Awaitable[None]]
    ) -> wire.ImageVersion:
        """Make a version of the file that `fill` puts into a folder. Errors call it `shown`."""
        engine, files = self.engine, self.engine.coordinator.image_files
        image_format = versions.policy_of(self.state, name).format
        folder = await engine.in_thread(files.new_folder)
        try:
            await fill(folder)
            file = await engine.in_thread(partial(files.checked, folder, image_format))
            return await self._change(lambda state: versions.add(state, name, file, key))
        except Unavailable:
            raise  # the version may have been stored; if not, the next start removes its file
        except BaseException as error:
            await engine.in_thread(partial(files.discard, folder))
            if isinstance(error, disk_formats.BadImage):
                raise Refused("invalid-request", f"{shown} {error}") from None
            if isinstance(error, OSError):
                raise Refused(
                    "internal-error", f"cannot store the file: {error.strerror}"
                ) from None
            raise


def version_view(state: State, version: Version) -> wire.ImageVersion:
    providers = sorted(versions.providers_of(state, version))
    return wire.ImageVersion.of(
        version,
        version=version.number,
        state=versions.condition(state, version),
        reason=versions.trouble(state, version),
        uploads=[_upload_view(state, version, it) for it in providers],
    )


def _upload_view(state: State, version: Version, name: str) -> wire.Upload:
    provider, upload = state.providers.get(name), uploads.live(state, version, name)
    if not upload and name not in version.pending:
        upload = {each.provider: each for each in state.uploads_of(version)}.get(name)
    condition, reason, sent = "uploading", "the upload is waiting to start", 0
    if upload:
        condition, reason, sent = upload.state, upload.reason, version.size * bool(upload.image_id)
        lease = state.leases.get(upload.lease or "")
        if upload.state is UploadState.CHECKING and lease:
            reason = f"lease {lease.id} is verifying it: {lease.reason}"
        elif provider and isinstance(call := provider.images.calls.get(upload.id), SendImage):
            sent = call.sent
        elif provider and upload.state is UploadState.READY and provider.images.is_missing(upload):
            condition, reason = "missing", "the provider no longer lists it as usable"
    elif name not in version.pending:
        condition, reason = "missing", "the provider does not have it, and gets only new versions"
    elif provider and (trouble := provider.condition()[1]):
        reason += f": {trouble}"
    if name in version.failures:
        condition, reason = "failed", version.failures[name]
    newest = uploads.good_ones(state, provider, version.image)[:1] if provider else []
    current, image_id = newest == [upload], upload.image_id if upload else None
    return wire.Upload(
        provider=name,
        state=condition,
        reason=reason,
        current=current,
        checked=bool(upload and upload.checked),
        image_id=image_id,
        sent=sent,
    )
