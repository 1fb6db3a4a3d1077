"""The engine's in-memory state and its indexes. Nothing in this package makes decisions."""

from nodeyard.engine.state.state import State

__all__ = ["State"]
