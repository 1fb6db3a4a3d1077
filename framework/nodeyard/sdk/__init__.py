"""All that a driver imports. The names in `__all__` are public; the modules are not."""

from nodeyard.sdk.amounts import UNLIMITED, Amounts, add, lowest, scale, shortfall, subtract
from nodeyard.sdk.cache import Cache
from nodeyard.sdk.clock import Clock, SystemClock
from nodeyard.sdk.context import Context
from nodeyard.sdk.deleter import NodeDeleter
from nodeyard.sdk.driver import API_VERSION, Driver
from nodeyard.sdk.errors import (
    AuthFailed,
    DriverError,
    NoCapacity,
    NotFound,
    QuotaExceeded,
    RateLimited,
    Refusal,
    Rejected,
    Unsupported,
)
from nodeyard.sdk.launcher import NodeLauncher
from nodeyard.sdk.options import ConfigPath, Duration, Limits, Options, Rate, Secret, Size
from nodeyard.sdk.ownership import Owner
from nodeyard.sdk.pipes import Pipes
from nodeyard.sdk.process import Command, Process, Stream
from nodeyard.sdk.quota import Quota, QuotaSupport
from nodeyard.sdk.ratelimit import RateLimiter
from nodeyard.sdk.records import (
    Connection,
    Credential,
    Instance,
    LaunchSpec,
    Listing,
    Resource,
    State,
)
from nodeyard.sdk.ssh import SSH

__all__ = [
    "API_VERSION",
    "SSH",
    "UNLIMITED",
    "Amounts",
    "AuthFailed",
    "Cache",
    "Clock",
    "Command",
    "ConfigPath",
    "Connection",
    "Context",
    "Credential",
    "Driver",
    "DriverError",
    "Duration",
    "Instance",
    "LaunchSpec",
    "Limits",
    "Listing",
    "NoCapacity",
    "NodeDeleter",
    "NodeLauncher",
    "NotFound",
    "Options",
    "Owner",
    "Pipes",
    "Process",
    "Quota",
    "QuotaExceeded",
    "QuotaSupport",
    "Rate",
    "RateLimited",
    "RateLimiter",
    "Refusal",
    "Rejected",
    "Resource",
    "Secret",
    "Size",
    "State",
    "Stream",
    "SystemClock",
    "Unsupported",
    "add",
    "lowest",
    "scale",
    "shortfall",
    "subtract",
]
