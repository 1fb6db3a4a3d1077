"""Helpers for testing drivers, and programs that use Nodeyard. See docs/testing.md."""

from nodeyard.testing.clock import VirtualClock
from nodeyard.testing.conformance.suite import DriverConformance
from nodeyard.testing.server import Server

__all__ = ["DriverConformance", "Server", "VirtualClock"]
