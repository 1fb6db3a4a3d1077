"""The error that reports what is wrong with a stack, a host or a request, and where."""

Place = tuple[str | int, ...]
"""The keys and indexes that lead to a value, as a file spells them."""


class Malformed(ValueError):
    def __init__(self, place: Place, cause: str) -> None:
        # A JSON key can hold half of a surrogate pair, which pydantic fails to encode.
        where = ".".join(map(str, place)).encode(errors="backslashreplace").decode()
        super().__init__(f"{where}: {cause}" if where else cause)
        self.place = place
        self.cause = cause
