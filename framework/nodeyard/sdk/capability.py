"""What the base classes have in common."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nodeyard.sdk.driver import Driver


class Capability:
    """One thing that a driver can do. Its methods are called from several threads at once."""

    def __init__(self, driver: "Driver") -> None:
        """Constructors do no I/O."""
        self.driver = driver
        self.context = driver.context
