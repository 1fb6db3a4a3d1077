"""What a driver raises. The framework chooses its reaction by the type."""

from typing import ClassVar

from nodeyard import limits


class DriverError(Exception):
    """A call failed, and may or may not have taken effect.

    Any exception that is not a `Refusal` means the same. A launch that ends so stays counted
    against quota until a listing shows its instance, or two listings show that there is none.
    """

    kind: ClassVar[str] = "error"
    """A stable name for events and metrics."""

    def __str__(self) -> str:
        return super().__str__() or self.kind.replace("-", " ")


class Refusal(DriverError):
    """The provider said no or was never reached, and nothing was done. Prefer a subclass."""

    kind = "refused"


class QuotaExceeded(Refusal):
    """The account's quota is full. Quota is read again; the lease waits and uses no retry."""

    kind = "quota-exceeded"


class NoCapacity(Refusal):
    """No host has room now. The lease waits or goes to another provider, and uses no retry."""

    kind = "no-capacity"


class AuthFailed(Refusal):
    """The credentials are wrong. The provider is left alone for a growing time."""

    kind = "auth-failed"


class RateLimited(Refusal):
    """The provider wants a pause. No call is made to it for `retry_after` seconds."""

    kind = "rate-limited"
    retry_after = 10.0

    def __init__(self, message: str = "", *, retry_after: float | None = None) -> None:
        super().__init__(message)
        if retry_after is not None and 0 < retry_after <= limits.DURATION_SECONDS:
            self.retry_after = retry_after


class Rejected(Refusal):
    """The request itself is wrong or forbidden, such as one that names a missing image."""

    kind = "rejected"


class NotFound(Refusal):
    """The thing is not there. From a delete, this is success."""

    kind = "not-found"


class Unsupported(Refusal):
    """The driver cannot do this at all."""

    kind = "unsupported"


class TimedOut(DriverError):
    """A call or a node passed its deadline. Drivers raise the built-in TimeoutError."""

    kind = "timeout"
