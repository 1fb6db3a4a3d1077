"""How the engine says no."""


class Refused(Exception):
    """A command was not carried out, and changed nothing. `code` is part of the API."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
