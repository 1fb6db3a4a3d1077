"""The errors that a driver raises. The framework chooses its reaction by the error's type."""

from typing import ClassVar

from nodeyard.util import limits


class DriverError(Exception):
    """A call failed, and may or may not have taken effect.

    Any exception other than a `Refusal` is treated the same way. After such a launch, the node
    counts against quota until a listing shows its instance, or two listings show none.
    """

    kind: ClassVar[str] = "error"
    """A stable name for events and metrics."""

    def __str__(self) -> str:
        return super().__str__() or self.kind.replace("-", " ")


class Refusal(DriverError):
    """The provider refused or was never reached, so nothing was done. Prefer a subclass."""

    kind = "refused"


class QuotaExceeded(Refusal):
    """The quota is used up. Nodeyard reads it again, and the lease waits without using a retry."""

    kind = "quota-exceeded"


class NoCapacity(Refusal):
    """No host has capacity. The lease waits or tries another provider, without using a retry."""

    kind = "no-capacity"


class AuthFailed(Refusal):
    """The credentials are wrong. The framework backs off before it calls the provider again."""

    kind = "auth-failed"


class RateLimited(Refusal):
    """The provider asked for a pause. It gets no calls for `retry_after` seconds.

    With `this_kind_only`, only calls of the kind that raised it are paused, such as launches.
    """

    kind = "rate-limited"
    retry_after = 10.0
    this_kind_only = False

    def __init__(
        self, message: str = "", *, retry_after: float | None = None, this_kind_only: bool = False
    ) -> None:
        super().__init__(message)
        if this_kind_only:
            self.this_kind_only = True
        if retry_after is not None and 0 < retry_after <= limits.DURATION_SECONDS:
            self.retry_after = retry_after


class Rejected(Refusal):
    """The request itself is wrong or forbidden, such as one that names a missing image."""

    kind = "rejected"


class NotFound(Refusal):
    """The object does not exist. When a delete raises this, the delete counts as successful."""

    kind = "not-found"


class Unsupported(Refusal):
    """The driver does not support this operation."""

    kind = "unsupported"


class DefaultKeysRefused(DriverError):
    """A probe had no identity file, and the machine refused the keys of the server's user.

    Either it is still booting, or those keys were never meant for it. The engine decides which.
    """


class TimedOut(DriverError):
    """A call or a node passed its deadline. Drivers raise the built-in TimeoutError."""

    kind = "timeout"
