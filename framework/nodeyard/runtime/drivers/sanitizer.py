"""Redacts, escapes and shortens text from drivers before it is stored or shown."""

from collections.abc import Callable

from nodeyard.sdk import DriverError, RateLimited
from nodeyard.util import limits
from nodeyard.util.text import printable, shorten

_QUOTED_LENGTH = 600


def is_name(text: object) -> bool:
    """Say whether a driver's id or name can be kept as it is."""
    return isinstance(text, str) and 0 < len(text) <= 1024 and text.isprintable()


class Sanitizer:
    def __init__(self, redact: Callable[[str], str]) -> None:
        self.redact = redact

    def text(self, text: str) -> str:
        return shorten(printable(" ".join(self.redact(text).split())), limits.REASON_LENGTH)

    def output(self, data: bytes) -> str:
        """Return the end of a command's output. Secrets go first, so that no cut leaves a part."""
        return self.redact(data.decode(errors="replace")).strip()[-_QUOTED_LENGTH:] or "empty"

    def error(self, error: DriverError) -> DriverError:
        """Return the error as one of the SDK's own types."""
        if isinstance(error, RateLimited):
            wait, is_partial = error.retry_after, bool(error.this_kind_only)
            return RateLimited(self.text(str(error)), retry_after=wait, this_kind_only=is_partial)
        kind = next(cls for cls in type(error).__mro__ if cls.__module__ == DriverError.__module__)
        plain: DriverError = kind(self.text(str(error)))
        return plain
