"""Adding, building and deleting versions of images."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from nodeyard.client.answers import parse
from nodeyard.client.calls.base import _Calls, joined, new_key
from nodeyard.client.errors import APIError
from nodeyard.client.types import ImageVersion

_CHUNK_BYTES = 1 << 20


class _Images(_Calls):
    def images(
        self, *, image: str | None = None, states: Iterable[str] = ()
    ) -> Iterator[ImageVersion]:
        items = self._items("images", image=image, state=joined(states))
        return map(partial(parse, ImageVersion), items)

    def get_image(self, name: str, version: int, *, wait: float = 0) -> ImageVersion:
        """Return a version, after waiting up to `wait` seconds for it to settle."""
        steps = ("images", name, "versions", str(version))
        return parse(
            ImageVersion, self._request("GET", *steps, query={"wait": wait or None}, slow=wait)
        )

    def add_image(
        self,
        name: str,
        path: str | os.PathLike[str],
        *,
        on_progress: Callable[[int], None] = lambda sent: None,
    ) -> ImageVersion:
        """Make a version of a file, and return before it is uploaded to the providers.

        A server that sees the same file reads it in place. To any other it is sent, and
        `on_progress` is told how many bytes have gone.
        """
        status, key, steps = os.stat(path), new_key(), ("images", name, "versions")

        def content() -> Iterator[bytes]:
            with open(path, "rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    yield chunk
                    on_progress(file.tell())

        same = {"size": status.st_size, "modified_ns": status.st_mtime_ns}
        body = {"path": os.path.abspath(path).encode(errors="replace").decode(), "key": key, **same}
        try:
            answer = self._request("POST", *steps, body=body)
        except APIError as error:
            if error.code != "file-not-found":
                raise
            answer = self._request("PUT", *steps, body=content, query={"key": key}, slow=600)
        return parse(ImageVersion, answer)

    def build_image(self, name: str) -> ImageVersion:
        """Start the image's build command on the server, without waiting for it."""
        answer = self._request("POST", "images", name, "build", body={"key": new_key()})
        return parse(ImageVersion, answer)

    def delete_image(self, name: str, version: int, *, force: bool = False) -> ImageVersion:
        """Roll back from a version. Only `force` deletes the last good one."""
        steps, query = ("images", name, "versions", str(version)), {"force": force or None}
        return parse(ImageVersion, self._request("DELETE", *steps, query=query))
