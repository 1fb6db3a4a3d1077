"""The class that a `nodeyard.drivers` entry point names."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, final

from nodeyard.sdk.context import Context
from nodeyard.sdk.deleter import NodeDeleter
from nodeyard.sdk.errors import DriverError, RateLimited, TimedOut
from nodeyard.sdk.inventory import HostInventory
from nodeyard.sdk.launcher import NodeLauncher
from nodeyard.sdk.options import Options
from nodeyard.sdk.quota import QuotaSupport
from nodeyard.sdk.scaling import ScaleManager
from nodeyard.sdk.uploader import ImageUploader

API_VERSION = 1


class Driver:
    """A kind of infrastructure. There is one instance for each provider that uses it.

    Keep what the capabilities share, such as a client, on the instance, and connect at first
    use: the constructor does no I/O.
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
    """True if a node has the server's own rights, so that by default no user may lease one."""

    listing_lag: float = 60.0
    """The longest time for which a new instance can be missing from listings, in seconds."""
    poll_interval: float = 2.0
    """The shortest time between listings while something is changing."""
    idle_poll_interval: float = 30.0
    """The time between listings while nothing is."""

    def __init__(self, options: Any, labels: Mapping[str, Any], context: Context) -> None:
        self.options = options
        """The provider's options, as a `provider_options`."""
        self.labels = labels
        """Each label's options, as a `label_options`."""
        self.context = context

    @classmethod
    def check_options(cls, options: Any, labels: Mapping[str, Any]) -> None:
        """Raise ValueError if a provider's options and its labels do not go together."""

    def location(self) -> str:
        """Say, from the options alone, where the instances are: a cloud and region, say.

        Nodeyard refuses a config that moves a provider away from its nodes, since they would
        leak. The text is stored and shown, so it holds no secret.
        """
        return ""

    def identity(self) -> str:
        """Say, having connected, which account or cluster this is. Called with each listing.

        It guards what `location` cannot see, such as a changed file of credentials. If it changes
        while there are nodes, and none of them is listed, the listing counts as failed.
        """
        return ""

    def alarms(self) -> Iterable[str]:
        """Say what an operator should mend, such as a dead machine. Called after each listing."""
        return ()

    def classify(self, error: Exception) -> DriverError:
        """Turn an exception of the driver's library into a typed error.

        Return a `Refusal` only when it is certain that nothing was done.
        """
        kind = TimedOut if isinstance(error, TimeoutError) else DriverError
        return kind(f"{type(error).__name__}: {error}")

    def close(self) -> None:
        """Let go of connections. The instances stay."""

    @final
    @contextmanager
    def call(self, seconds: float | None = None) -> Iterator[None]:
        """Surround a call to the provider: set its deadline, type its errors, honour pauses."""
        self.context.limiter.check_pause()
        try:
            with self.context.deadline(seconds or self.context.call_timeout):
                yield
        except Exception as error:
            typed = error if isinstance(error, DriverError) else self.classify(error)
            if isinstance(typed, RateLimited):
                self.context.limiter.pause(typed.retry_after)
            if typed is error:
                raise
            raise typed from error
