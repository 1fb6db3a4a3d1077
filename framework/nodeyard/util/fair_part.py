"""Dividing something that the server has only so much of, such as its waiting requests."""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager


def past_fair_part(holder: str, held: int, what: str) -> str:
    return f"the limit on {what} has been reached for {holder}, at {held:,}; try again later"


class Holdings:
    """How much each holder has of one such thing."""

    def __init__(self) -> None:
        self._held: Counter[Hashable] = Counter()
        self._sum = 0

    def __getitem__(self, holder: Hashable) -> int:
        return self._held[holder]

    def change(self, holder: Hashable, amount: int) -> None:
        self._held[holder] += amount
        self._sum += amount
        if not self._held[holder]:
            del self._held[holder]

    @contextmanager
    def holding(self, holder: Hashable) -> Iterator[None]:
        self.change(holder, 1)
        try:
            yield
        finally:
            self.change(holder, -1)

    def is_past_fair_part(self, holder: Hashable, total: int, more: int = 0) -> bool:
        """Say whether a holder has, with `more`, more than is then still free of `total`.

        Each holder so leaves room for the next: one that is alone can have half of the total, and
        the next one half of the rest.
        """
        return self._held[holder] + more > total - self._sum - more
