"""Helpers for testing drivers and clients. See docs/writing-drivers/testing.md."""

from nodeyard.testing.clock import VirtualClock
from nodeyard.testing.conformance.suite import DriverConformance
from nodeyard.testing.server import Server

__all__ = ["DriverConformance", "Server", "VirtualClock"]
