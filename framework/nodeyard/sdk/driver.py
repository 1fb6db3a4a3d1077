"""The class that a `nodeyard.drivers` entry point names."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, final

from nodeyard.sdk.context import Context
from nodeyard.sdk.deleter import NodeDeleter
from nodeyard.sdk.errors import DriverError, RateLimited, TimedOut
from nodeyard.sdk.estimate import Estimate
from nodeyard.sdk.inventory import HostInventory
from nodeyard.sdk.launcher import NodeLauncher
from nodeyard.sdk.options import Options
from nodeyard.sdk.quota import QuotaSupport
from nodeyard.sdk.scaling import ScaleManager
from nodeyard.sdk.uploader import ImageUploader

API_VERSION = 1


class Driver:
    """Supports one kind of infrastructure. Each provider gets its own object of this class.

    Keep what the capabilities share, such as an API client, on this object. Connect at first use,
    because the constructor must do no I/O.
    """

    api_version: ClassVar[int]
    """The `API_VERSION` that the driver was written for, as a literal number."""

    provider_options: ClassVar[type[Options]] = Options
    label_options: ClassVar[type[Options]] = Options

    launcher: ClassVar[type[NodeLauncher]]
    deleter: ClassVar[type[NodeDeleter]]
    quota: ClassVar[type[QuotaSupport] | None] = None
    scaler: ClassVar[type[ScaleManager] | None] = None
    uploader: ClassVar[type[ImageUploader] | None] = None
    inventory: ClassVar[type[HostInventory] | None] = None

    admins_only: ClassVar[bool] = False
    """Whether nodes run with the server's own rights. If so, by default only admins lease them."""

    listing_lag: float = 60.0
    """The longest time for which a new instance can be missing from listings, in seconds."""
    poll_interval: float = 2.0
    """The shortest time between listings while instances are changing, in seconds."""
    idle_poll_interval: float = 30.0
    """The time between listings while no instance is changing, in seconds."""

    def __init__(self, options: Any, labels: Mapping[str, Any], context: Context) -> None:
        self.options = options
        """The provider's options, as an instance of `provider_options`."""
        self.labels = labels
        """Maps each label's name to its options, as an instance of `label_options`."""
        self.context = context

    @classmethod
    def check_options(cls, options: Any, labels: Mapping[str, Any]) -> None:
        """Raise ValueError if a provider's options conflict with each other or with its labels."""

    @classmethod
    def estimate(cls, options: Any, labels: Mapping[str, Any]) -> Estimate:
        """Return what the options alone say about sizes, prices and times, without any I/O.

        `nodeyard replay` uses this, and takes whatever is left out from its workload.
        """
        return Estimate()

    def location(self) -> str:
        """Return where the instances are, such as a cloud and region, from the options alone.

        Nodeyard refuses a config that changes the location of a provider with nodes, because they
        would leak. The text is stored and shown, so it must hold no secret.
        """
        return ""

    def identity(self) -> str:
        """Return which account or cluster the driver is connected to. Called with each listing.

        This catches changes that `location` cannot see, such as new credentials in a file. If it
        changes while the provider has nodes, and none is listed, the listing counts as failed.
        """
        return ""

    def alarms(self) -> Iterable[str]:
        """Return problems for an operator, such as a dead machine. Called after each listing."""
        return ()

    def classify(self, error: Exception) -> DriverError:
        """Turn an exception of the driver's library into a typed error.

        Return a `Refusal` only when it is certain that nothing was done.
        """
        kind = TimedOut if isinstance(error, TimeoutError) else DriverError
        return kind(f"{type(error).__name__}: {error}")

    def close(self) -> None:
        """Close the driver's connections. Its instances keep running."""

    @final
    @contextmanager
    def call(self, seconds: float | None = None) -> Iterator[None]:
        """Wrap a call to the provider: honour a pause, set a deadline and classify errors."""
        self.context.limiter.check_pause()
        try:
            with self.context.deadline(seconds or self.context.call_timeout):
                yield
        except Exception as error:
            typed = error if isinstance(error, DriverError) else self.classify(error)
            if isinstance(typed, RateLimited) and not typed.this_kind_only:
                self.context.limiter.pause(typed.retry_after)
            if typed is error:
                raise
            raise typed from error
