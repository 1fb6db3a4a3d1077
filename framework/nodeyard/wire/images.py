"""The requests and responses of the routes for images."""

from pydantic import Field

from nodeyard.wire.base import Body, Key, Page, Time, View

VERSION_STATES = ("building", "uploading", "checking", "ready", "missing", "failed", "deleting")


class BuildRequest(Body):
    key: Key | None = Field(None, description="Repeating a key returns the same version.")


class AddRequest(BuildRequest):
    path: str = Field(pattern=r"^/[^\x00]*$", max_length=4096, description="A path on the server.")
    size: int | None = Field(None, description="If given, the file must have this size in bytes.")
    modified_ns: int | None = Field(None, description="If given, the file's mtime must be this.")


class Upload(View):
    """The state of an image's version on one provider."""

    provider: str
    state: str = Field(description="uploading, checking, ready, missing, failed or deleting.")
    reason: str
    current: bool = Field(description="Whether new nodes boot this version.")
    checked: bool = Field(description="Whether a test node has booted from it on this provider.")
    image_id: str | None
    sent: int = Field(description="How many bytes have been uploaded.")


class ImageVersion(View):
    image: str
    version: int
    state: str = Field(
        description="`ready` once no upload is pending and at least one provider can boot it. "
        "`missing` if every provider that had it has lost it."
    )
    reason: str | None = Field(description="Where it has failed or is missing, if anywhere.")
    format: str
    size: int
    created_at: Time
    uploads: list[Upload]


class ImageVersionPage(Page[ImageVersion]): ...
