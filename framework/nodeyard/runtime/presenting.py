"""Making a driver's words fit to be stored and shown."""

from collections.abc import Callable

from nodeyard import limits
from nodeyard.sdk import DriverError, RateLimited
from nodeyard.text import printable, shorten


def is_name(text: object) -> bool:
    """Say whether a driver's id or name can be kept as it is."""
    return isinstance(text, str) and 0 < len(text) <= 1024 and text.isprintable()


class Presenter:
    def __init__(self, redact: Callable[[str], str]) -> None:
        self.redact = redact

    def text(self, text: str) -> str:
        return shorten(printable(" ".join(self.redact(text).split())), limits.REASON_LENGTH)

    def error(self, error: DriverError) -> DriverError:
        """Return the error as one of the SDK's own types."""
        kind = next(
            each for each in type(error).__mro__ if each.__module__ == DriverError.__module__
        )
        if isinstance(error, RateLimited):
            return RateLimited(self.text(str(error)), retry_after=error.retry_after)
        plain: DriverError = kind(self.text(str(error)))
        return plain
