"""Records what the engine was working on when it hit a bug, so that only that is quarantined."""

from collections.abc import Iterator
from contextlib import contextmanager

IMAGES, WARM_POOLS, RUNNERS = "images", "warm pools", "runner pools"
FEATURES = (IMAGES, WARM_POOLS, RUNNERS)
"""The features that are quarantined as a whole when no single record caused the bug."""


class Bug(Exception):
    """Wraps an unexpected exception, which is its `__cause__`."""

    def __init__(self, subject: object) -> None:
        super().__init__()
        self.subjects = [subject]
        """The records, features and commands that were being worked on, innermost first."""


@contextmanager
def blaming(subject: object) -> Iterator[None]:
    try:
        yield
    except Bug as bug:
        bug.subjects.append(subject)
        raise
    except Exception as error:
        raise Bug(subject) from error
