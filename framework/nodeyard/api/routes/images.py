"""The routes for images."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.requests import ClientDisconnect

from nodeyard.api.parameters import Paged, States, Wait
from nodeyard.api.permissions import Anyone
from nodeyard.engine.state.errors import Refused
from nodeyard.services.images import ImageService
from nodeyard.util import limits
from nodeyard.wire import images as wire

_Key = Annotated[str | None, Query(min_length=1, max_length=limits.KEY_LENGTH)]
_FILE_BODY = {"requestBody": {"required": True, "content": {"application/octet-stream": {}}}}


def add_routes(router: APIRouter, images: ImageService) -> None:
    @router.get("/v1/images")
    async def list_images(
        caller: Anyone, paging: Paged, states: States = None, image: str | None = None
    ) -> wire.ImageVersionPage:
        """List the versions of all images, oldest first."""
        return images.page(states, image, paging)

    @router.post("/v1/images/{name}/versions", status_code=201)
    async def add_image(name: str, body: wire.AddRequest) -> wire.ImageVersion:
        """Create a version of an image from a file that is already on the server.

        The file must not change until it has been uploaded to the providers.
        """
        return await images.add_file(name, body)

    @router.put("/v1/images/{name}/versions", status_code=201, openapi_extra=_FILE_BODY)
    async def send_image(name: str, request: Request, key: _Key = None) -> wire.ImageVersion:
        """Create an image's version from the request's body, stored until it is uploaded."""
        size = int(request.headers.get("content-length", 1))
        try:
            return await images.add_stream(name, key, size, request.stream())
        except ClientDisconnect:
            raise Refused("invalid-request", "the upload of the file was interrupted") from None

    @router.post("/v1/images/{name}/build", status_code=201)
    async def build_image(name: str, body: wire.BuildRequest | None = None) -> wire.ImageVersion:
        """Start an image's build command, or return the build that is already running."""
        return await images.build(name, body.key if body else None)

    @router.get("/v1/images/{name}/versions/{version}")
    async def get_image(
        caller: Anyone, name: str, version: int, wait: Wait = 0
    ) -> wire.ImageVersion:
        """Show an image's version. `wait` delays the reply until no provider is pending."""
        return await images.get(name, version, wait)

    @router.delete("/v1/images/{name}/versions/{version}")
    async def delete_image(name: str, version: int, force: bool = False) -> wire.ImageVersion:
        """Stop booting a version of an image, and delete it once no node uses it."""
        return await images.delete(name, version, force)
