"""The base class of the services."""

from nodeyard.engine.state import State
from nodeyard.runtime.loop import EngineLoop


class Service:
    def __init__(self, engine: EngineLoop) -> None:
        self.engine = engine

    @property
    def state(self) -> State:
        """The committed state. Read it again after each `await`, since it may be replaced."""
        return self.engine.state
