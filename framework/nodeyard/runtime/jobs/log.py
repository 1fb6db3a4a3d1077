"""A job's log: the end of its output, with stdout and stderr in the order in which they arrived.

The stored form is a series of pieces, compressed with zlib and encoded in base64. A piece is the
stream's number in 1 byte, its offset in that stream in 8, its length in 4, and then the output. The
numbers are big-endian.
"""

import asyncio
import base64
import os
import struct
import tempfile
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import IO, NamedTuple

from nodeyard.sdk import Stream
from nodeyard.util import limits

_HEADER = struct.Struct(">BQI")
# This bounds the memory for a job that switches between its streams all the time.
_MOST_RUNS = 8192


class Piece(NamedTuple):
    stream: Stream
    offset: int
    data: bytes


class Log:
    """The log of a running job, in a temporary file that is used as a ring."""

    def __init__(self) -> None:
        self.is_current = False
        """False after a restart of the server, until the node has sent the output again."""
        self.is_finished = False
        self._file: IO[bytes] | None = None
        self._ends = dict.fromkeys(Stream, 0)
        self._written = self._kept = 0
        self._runs: deque[tuple[Stream, int]] = deque()
        """The stream and the length of each run of output, oldest first."""
        self._changed = asyncio.Event()

    def append(self, stream: Stream, offset: int, data: bytes) -> None:
        """Add output. What the log has had before is skipped."""
        end, new = self._ends[stream], memoryview(data)[max(self._ends[stream] - offset, 0) :]
        if not new:
            return
        if offset > end > 0:
            self._drop(self._kept)
        self._ends[stream] = offset + len(data)
        try:
            self._write(new[-limits.LOG_BYTES :])
        except OSError:  # readers see a gap, and the job goes on
            self._drop(self._kept)
        else:
            length = min(len(new), limits.LOG_BYTES)
            self._kept += length
            if self._runs and self._runs[-1][0] is stream:
                length += self._runs.pop()[1]
            self._runs.append((stream, length))
            self._drop(self._kept - limits.LOG_BYTES)
            if len(self._runs) > _MOST_RUNS:
                self._drop(self._runs[0][1])
        self._notify()

    def note_current(self) -> None:
        if not self.is_current:
            self.is_current = True
            self._notify()

    def finish(self) -> None:
        self.is_finished = True
        self._notify()

    def pieces(self, after: Mapping[Stream, int]) -> list[Piece]:
        """Return the output that is kept, from the offsets `after` on.

        If none of a stream's is kept, an empty piece says how much there was.
        """
        found, ends, position = [], dict(self._ends), self._written
        for stream, length in reversed(self._runs):
            if all(ends[each] <= after[each] for each in Stream):
                break
            if (wanted := min(length, ends[stream] - after[stream])) > 0:
                data = self._read(position - wanted, wanted)
                found.append(Piece(stream, ends[stream] - wanted, data))
            ends[stream] -= length
            position -= length
        return _with_gaps(found[::-1], self._ends, after)

    async def changed(self, seconds: float) -> None:
        """Wait for at most `seconds` until the log changes."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), seconds)

    def close(self) -> None:
        self._drop(self._kept)
        if self._file:
            self._file.close()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    def _write(self, data: memoryview) -> None:
        self._file = self._file or tempfile.TemporaryFile(prefix="nodeyard-")  # noqa: SIM115
        while data:
            start = self._written % limits.LOG_BYTES
            count = os.pwrite(self._file.fileno(), data[: limits.LOG_BYTES - start], start)
            self._written, data = self._written + count, data[count:]

    def _read(self, position: int, length: int) -> bytes:
        assert self._file
        data = os.pread(self._file.fileno(), length, position % limits.LOG_BYTES)
        return data + os.pread(self._file.fileno(), length - len(data), 0)

    def _drop(self, count: int) -> None:
        while count > 0:
            stream, length = self._runs.popleft()
            if length > count:
                self._runs.appendleft((stream, length - count))
            self._kept -= min(length, count)
            count -= length


def pack(pieces: list[Piece]) -> str:
    """Return the stored form. If that is too large, the oldest output is left out."""
    while True:
        frames = (_HEADER.pack(*each[:2], len(each.data)) + each.data for each in pieces)
        packed = base64.b64encode(zlib.compress(b"".join(frames), 1)).decode()
        if len(packed) <= limits.STORED_LOG_BYTES:
            return packed
        size = sum(len(each.data) for each in pieces)
        pieces = _last(pieces, int(size * 0.95 * limits.STORED_LOG_BYTES / len(packed)))


def unpack(packed: str, after: Mapping[Stream, int]) -> Iterator[Piece]:
    data, position = zlib.decompress(base64.b64decode(packed)), 0
    while position < len(data):
        number, offset, length = _HEADER.unpack_from(data, position)
        start, position = position + _HEADER.size, position + _HEADER.size + length
        skipped = max(after[Stream(number)] - offset, 0)
        if offset + length > after[Stream(number)]:
            yield Piece(Stream(number), offset + skipped, data[start + skipped : position])


def _last(pieces: list[Piece], size: int) -> list[Piece]:
    kept, ends = [], {stream: offset + len(data) for stream, offset, data in pieces}
    for stream, offset, data in reversed(pieces):
        if size > 0:
            kept.append(Piece(stream, offset + max(len(data) - size, 0), data[-size:]))
        size -= len(data)
    return _with_gaps(kept[::-1], ends, dict.fromkeys(Stream, 0))


def _with_gaps(
    pieces: list[Piece], ends: Mapping[Stream, int], after: Mapping[Stream, int]
) -> list[Piece]:
    missing = ends.keys() - {piece.stream for piece in pieces}
    gaps = [Piece(each, ends[each], b"") for each in sorted(missing) if ends[each] > after[each]]
    return gaps + pieces
