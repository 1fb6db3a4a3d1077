"""The text that describes a hold, shared by the command line and the pytest plugin."""

from nodeyard.client.types import Hold
from nodeyard.util.units import format_duration


def held_for(hold: Hold, whose: str = "") -> str:
    return f"is held for {format_duration(hold.ttl_seconds)}{whose}, until {end_of(hold)}"


def end_of(hold: Hold) -> str:
    """Return when a hold ends. It names the time zone, since a job's log may be read anywhere."""
    return hold.expires_at.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
