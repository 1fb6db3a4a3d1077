"""The `fake` driver: a seeded model of a badly behaved cloud. See docs/providers/fake.md."""

from nodeyard_fake.cloud import Call, FakeCloud
from nodeyard_fake.driver import FakeDriver
from nodeyard_fake.options import Behaviour, Faults
from nodeyard_fake.storage import Thing

__all__ = ["Behaviour", "Call", "FakeCloud", "FakeDriver", "Faults", "Thing"]
