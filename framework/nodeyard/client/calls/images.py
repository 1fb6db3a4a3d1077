"""Adding, building and deleting versions of images."""

import os
from collections.abc import Callable, Iterable, Iterator

from nodeyard.client.calls.base import _Calls, joined, new_key
from nodeyard.client.errors import APIError
from nodeyard.client.types import ImageVersion

_CHUNK_BYTES = 1 << 20


class _Images(_Calls):
    def images(
        self, *, image: str | None = None, states: Iterable[str] = ()
    ) -> Iterator[ImageVersion]:
        return self._list(ImageVersion, "images", image=image, state=joined(states))

    def get_image(self, name: str, version: int, *, wait: float = 0) -> ImageVersion:
        """Return a version, after waiting up to `wait` seconds for its build and uploads to end."""
        return self._call(ImageVersion, "GET", "images", name, "versions", str(version), wait=wait)

    def add_image(
        self,
        name: str,
        path: str | os.PathLike[str],
        *,
        on_progress: Callable[[int], None] = lambda sent: None,
    ) -> ImageVersion:
        """Add a file as a new version, and return before it is uploaded to the providers.

        A server that can see the same file reads it in place. Otherwise the file is sent, and
        `on_progress` is called with the number of bytes sent so far.
        """
        stat, key, steps = os.stat(path), new_key(), ("images", name, "versions")

        def content() -> Iterator[bytes]:
            with open(path, "rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    yield chunk
                    on_progress(file.tell())

        absolute = os.path.abspath(path).encode(errors="replace").decode()
        body = {"path": absolute, "key": key, "size": stat.st_size, "modified_ns": stat.st_mtime_ns}
        try:
            return self._call(ImageVersion, "POST", *steps, body=body)
        except APIError as error:
            if error.code != "file-not-found":
                raise
        return self._call(ImageVersion, "PUT", *steps, body=content, query={"key": key}, slow=600)

    def build_image(self, name: str) -> ImageVersion:
        """Start the image's build command on the server, without waiting for it."""
        return self._call(ImageVersion, "POST", "images", name, "build", body={"key": new_key()})

    def delete_image(self, name: str, version: int, *, force: bool = False) -> ImageVersion:
        """Stop using a version and delete it. Deleting the last good version needs `force`."""
        steps, query = ("images", name, "versions", str(version)), {"force": force or None}
        return self._call(ImageVersion, "DELETE", *steps, query=query)
