"""Keeping the standard input, so that a job that is run again gets all of it again."""

import threading
from collections.abc import Iterator

from nodeyard.util import limits


class KeptInput:
    """Each iteration yields the source from its start. Call `rewind` between two of them."""

    def __init__(self, source: Iterator[bytes]) -> None:
        self._source = source
        self._chunks: list[bytes] = []
        self._size = 0
        self._failure: Exception | None = None
        self._reading = threading.Lock()
        self._reader: object = None

    def rewind(self) -> bool:
        """Stop the current iteration, and say whether all that has been read is still kept."""
        self._reader = None
        return self._is_whole()

    def _is_whole(self) -> bool:
        return self._size <= limits.REPLAYED_INPUT_BYTES

    def __iter__(self) -> Iterator[bytes]:
        # An earlier job's thread may still be waiting for input. What it reads is kept.
        self._reader = reader = object()
        position = 0
        while position < len(self._chunks) or self._read(reader, position):
            chunk, position = self._chunks[position], position + 1
            if not self._is_whole() and reader is self._reader:
                self._chunks[position - 1] = b""
            yield chunk

    def _read(self, reader: object, position: int) -> bool:
        """Wait until there is a chunk at `position`. Return False at the end of the input."""
        with self._reading:
            if position == len(self._chunks) and reader is self._reader:
                try:
                    chunk = next(self._source, b"")
                except Exception as error:
                    chunk, self._failure = b"", error
                self._size += len(chunk)
                self._chunks += [chunk] if chunk else []
                if self._failure:  # the end of a broken input must not look like its real end
                    raise self._failure
            return position < len(self._chunks)
