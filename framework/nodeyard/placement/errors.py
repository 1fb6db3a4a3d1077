"""What is wrong with a stack, a host or a request, and where."""

Place = tuple[str | int, ...]
"""The keys and indexes that lead to a value, as a file spells them."""


class Malformed(ValueError):
    def __init__(self, place: Place, cause: str) -> None:
        where = ".".join(map(str, place))
        super().__init__(f"{where}: {cause}" if where else cause)
        self.place = place
        self.cause = cause
