"""Marks: lines that a script on a node puts into a stream of a command's own output.

A mark is the byte 1, a random token, a space, some text and a newline.
"""

from collections.abc import Iterator

_LONGEST_TEXT = 4096


class MarkedStream:
    def __init__(self, token: str) -> None:
        self._start = b"\x01%s " % token.encode()
        self._held = b""

    def feed(self, data: bytes) -> Iterator[bytes | str]:
        """Yield the marks' texts as `str`, and what is certain to be output as `bytes`.

        Raises ValueError if a mark does not end.
        """
        data, self._held = self._held + data, b""
        # Looking for one byte is much faster, and most output has none.
        while b"\x01" in data:
            before, start, after = data.partition(self._start)
            if not start:
                cut = data.rfind(b"\x01", -len(self._start))
                if cut >= 0 and self._start.startswith(data[cut:]):
                    data, self._held = data[:cut], data[cut:]
                break
            if before:
                yield before
            text, newline, data = after.partition(b"\n")
            if len(text) > _LONGEST_TEXT:
                raise ValueError("a mark is too long")
            if newline:
                yield text.decode(errors="replace").strip()
            else:
                self._held = start + text
        if data:
            yield data

    def flush(self) -> bytes:
        """Return the bytes that were held back, once it is known that no mark has begun."""
        held, self._held = self._held, b""
        return held
