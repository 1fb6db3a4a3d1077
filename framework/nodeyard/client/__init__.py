"""A typed client for the HTTP API. The names in `__all__` are public; the modules are not."""

from nodeyard.client.client import Client
from nodeyard.client.errors import (
    APIError,
    BadConfig,
    CommandFailed,
    LeaseFailed,
    LeaseLost,
    NodeyardError,
    Unreachable,
)
from nodeyard.client.holding import ActiveLease
from nodeyard.client.process import CommandResult, RemoteProcess
from nodeyard.client.types import (
    Alarm,
    Connection,
    Console,
    Credential,
    Event,
    Explanation,
    Hold,
    Lease,
    Leftover,
    Node,
    Provider,
    ProviderLabel,
    Purge,
    Status,
    Usage,
)

__all__ = [
    "APIError",
    "ActiveLease",
    "Alarm",
    "BadConfig",
    "Client",
    "CommandFailed",
    "CommandResult",
    "Connection",
    "Console",
    "Credential",
    "Event",
    "Explanation",
    "Hold",
    "Lease",
    "LeaseFailed",
    "LeaseLost",
    "Leftover",
    "Node",
    "NodeyardError",
    "Provider",
    "ProviderLabel",
    "Purge",
    "RemoteProcess",
    "Status",
    "Unreachable",
    "Usage",
]
