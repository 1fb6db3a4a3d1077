"""Helpers for testing drivers, and programs that use Nodeyard."""

from nodeyard.testing.clock import VirtualClock

__all__ = ["VirtualClock"]
