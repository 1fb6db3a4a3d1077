"""Everything that a driver imports. The names in `__all__` are public; the modules are not."""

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
from nodeyard.sdk.estimate import Estimate
from nodeyard.sdk.first_boot import FirstBoot
from nodeyard.sdk.hosts import Host, Survey, Workload
from nodeyard.sdk.http import before_any_change, http_error, json_object, retry_after
from nodeyard.sdk.images import Image, Segment, UploadSpec, is_image_pattern, newest_image
from nodeyard.sdk.inventory import HostInventory
from nodeyard.sdk.launcher import NodeLauncher
from nodeyard.sdk.options import (
    ConfigPath,
    Duration,
    HostKeys,
    Limits,
    Options,
    Rate,
    Secret,
    Size,
    UserData,
)
from nodeyard.sdk.ownership import Owner
from nodeyard.sdk.pipes import Pipes
from nodeyard.sdk.process import Command, Process, Stream, WindowSize
from nodeyard.sdk.quota import Quota, QuotaSupport
from nodeyard.sdk.ratelimit import RateLimiter
from nodeyard.sdk.records import (
    Connection,
    Credential,
    Holder,
    HostGroup,
    Instance,
    LaunchSpec,
    Listing,
    Notice,
    Resource,
    State,
    Variant,
)
from nodeyard.sdk.scale_down import Removal
from nodeyard.sdk.scaling import ScaleManager
from nodeyard.sdk.ssh import SSH
from nodeyard.sdk.tcp import connect_tcp
from nodeyard.sdk.uploader import ImageUploader
from nodeyard.util.files import MountsRemain, remove_tree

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
    "Estimate",
    "FirstBoot",
    "Holder",
    "Host",
    "HostGroup",
    "HostInventory",
    "HostKeys",
    "Image",
    "ImageUploader",
    "Instance",
    "LaunchSpec",
    "Limits",
    "Listing",
    "MountsRemain",
    "NoCapacity",
    "NodeDeleter",
    "NodeLauncher",
    "NotFound",
    "Notice",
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
    "Removal",
    "Resource",
    "ScaleManager",
    "Secret",
    "Segment",
    "Size",
    "State",
    "Stream",
    "Survey",
    "SystemClock",
    "Unsupported",
    "UploadSpec",
    "UserData",
    "Variant",
    "WindowSize",
    "Workload",
    "add",
    "before_any_change",
    "connect_tcp",
    "http_error",
    "is_image_pattern",
    "json_object",
    "lowest",
    "newest_image",
    "remove_tree",
    "retry_after",
    "scale",
    "shortfall",
    "subtract",
]
