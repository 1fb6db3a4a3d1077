"""The routes for images."""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from starlette.requests import ClientDisconnect

from nodeyard import diskformats, limits
from nodeyard.api import imageviews as views
from nodeyard.api.bodies import AddRequest, BuildRequest
from nodeyard.api.parameters import DEFAULT_LIMIT, Cursor, Limit, States, Wait, chosen_states, page
from nodeyard.api.permissions import EVERYONE, open_to
from nodeyard.api.routers import new_router
from nodeyard.engine.errors import Refused
from nodeyard.engine.images import builds, versions
from nodeyard.engine.state import State
from nodeyard.model.codec import key_for
from nodeyard.model.records import Version
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.runtime.service import Service
from nodeyard.text import quote, suggestion

_WRITE_BYTES = 4 << 20
_FILE_BODY = {"requestBody": {"required": True, "content": {"application/octet-stream": {}}}}


def routes(service: Service) -> APIRouter:
    router, files = new_router("/images", "images"), service.coordinator.image_files

    async def changed(change: Callable[[State], Version]) -> views.ImageVersion:
        version = await service.command(change)
        return views.ImageVersion.of(service.state, version)

    async def add(
        name: str, key: str | None, shown: str, fill: Callable[[str], Awaitable[None]]
    ) -> views.ImageVersion:
        """Make a version of the file that `fill` puts into a folder."""
        image_format = versions.policy_of(service.state, name).format
        folder = await service.in_thread(files.new_folder)
        try:
            await fill(folder)
            file = await service.in_thread(partial(files.checked, folder, image_format))
            return await changed(lambda state: versions.add(state, name, file, key))
        except Unavailable:
            raise  # the version may have been stored; if not, the next start removes its file
        except BaseException as error:
            await service.in_thread(partial(files.discard, folder))
            if isinstance(error, diskformats.BadImage):
                raise Refused("invalid-request", f"{shown} {error}") from None
            if isinstance(error, OSError):
                raise Refused("internal-error", f"cannot keep the file: {error.strerror}") from None
            raise

    @router.get("", response_model=views.ImageVersionPage)
    @open_to(EVERYONE)
    async def list_images(
        states: States = None,
        image: str | None = None,
        limit: Limit = DEFAULT_LIMIT,
        cursor: Cursor = None,
    ) -> Any:
        """List the versions of all images, oldest first."""
        state, chosen = service.state, chosen_states(states, views.STATES)
        if image is not None and image not in (known := {*state.policy.images, *state.images}):
            raise Refused(
                "not-found", f"there is no image {quote(image)}{suggestion(image, known)}"
            )
        numbered = (
            (each.serial, each)
            for each in state.versions.values()
            if image in (None, each.image) and versions.condition(state, each) in chosen
        )
        return page(numbered, partial(views.ImageVersion.of, state), limit, cursor)

    @router.post("/{name}/versions", status_code=201)
    async def add_image(name: str, body: AddRequest) -> views.ImageVersion:
        """Make a version of a file that is on the server. It must not change until it is sent."""

        def link(folder: str) -> None:
            try:
                status = os.stat(body.path)
            except OSError as error:
                raise Refused("file-not-found", f"{body.path}: {error.strerror}") from None
            if body.size not in (None, status.st_size) or body.modified_ns not in (
                None,
                status.st_mtime_ns,
            ):
                raise Refused("file-not-found", f"{body.path} is another file on the server")
            files.link(folder, Path(body.path))

        return await add(name, body.key, body.path, lambda f: service.in_thread(partial(link, f)))

    @router.put("/{name}/versions", status_code=201, openapi_extra=_FILE_BODY)
    async def send_image(
        name: str,
        request: Request,
        key: Annotated[str | None, Query(min_length=1, max_length=limits.KEY_LENGTH)] = None,
    ) -> views.ImageVersion:
        """Make a version of the request's body, which the server keeps until it is sent."""

        async def receive(folder: str) -> None:
            diskformats.check_size(int(request.headers.get("content-length", 1)))
            with files.path(folder).open("wb") as file:
                held = bytearray()
                try:
                    async for chunk in request.stream():
                        held += chunk
                        if len(held) >= _WRITE_BYTES:
                            diskformats.check_size(file.tell() + len(held))
                            await service.in_thread(partial(file.write, held))
                            held = bytearray()
                except ClientDisconnect:
                    raise diskformats.BadImage("did not arrive whole") from None
                file.write(held)
                file.flush()
                await service.in_thread(partial(os.fsync, file.fileno()))

        return await add(name, key, "the file", receive)

    @router.post("/{name}/build", status_code=201)
    async def build_image(name: str, body: BuildRequest | None = None) -> views.ImageVersion:
        """Start the image's build command, or return the build that is under way."""
        return await changed(lambda state: builds.build(state, name, body.key if body else None))

    @router.get("/{name}/versions/{version}")
    @open_to(EVERYONE)
    async def get_image(name: str, version: int, wait: Wait = 0) -> views.ImageVersion:
        """Show a version. `wait` holds the reply until it has settled on every provider."""

        def has_settled(state: State) -> bool:
            found = state.find_version(name, version)
            return not (found.building or found.pending)

        await service.wait_until(key_for(Version, f"{name}:{version}"), has_settled, wait)
        return views.ImageVersion.of(service.state, service.state.find_version(name, version))

    @router.delete("/{name}/versions/{version}")
    async def delete_image(name: str, version: int, force: bool = False) -> views.ImageVersion:
        """Roll back from a version, and delete it once no node uses it."""
        return await changed(lambda state: versions.withdraw(state, name, version, force=force))

    return router
