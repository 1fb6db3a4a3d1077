"""Records what the engine was working on when it hit a bug, so that only that is quarantined."""

from contextlib import ContextDecorator

IMAGES, WARM_POOLS, RUNNERS = "images", "warm pools", "runner pools"
FEATURES = (IMAGES, WARM_POOLS, RUNNERS)
"""The features that are quarantined as a whole when no single record caused the bug."""


class Bug(Exception):
    """Wraps an unexpected exception, which is its `__cause__`."""

    def __init__(self, subject: object) -> None:
        super().__init__()
        self.subjects = [subject]
        """The records, features and commands that were being worked on, innermost first."""


class blaming(ContextDecorator):
    """Turns an exception in its block into a Bug. A class, since a batch enters it many times."""

    def __init__(self, subject: object) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Bug):
            error.subjects.append(self._subject)
        elif isinstance(error, Exception):
            raise Bug(self._subject) from error
