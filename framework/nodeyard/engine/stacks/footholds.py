"""Keeping the searches that `each` and `fill` can need off the engine's thread."""

from collections.abc import Callable, Hashable
from functools import partial

from nodeyard.placement.wish import Foothold, Seeking


class SearchFirst(Exception):
    """The order has no drafts yet. Call `search` on a worker, and give the order again."""

    def __init__(self, search: Callable[[], None]) -> None:
        self.search = search


class Footholds:
    """The answers for one order. One that is stale only proposes: the plan is still checked."""

    def __init__(self) -> None:
        self._found: dict[Hashable, Foothold | None] = {}

    def answer(self, question: Hashable, seek: Seeking) -> Foothold | None:
        if question not in self._found:
            raise SearchFirst(partial(self._search, question, seek))
        return self._found[question]

    def _search(self, question: Hashable, seek: Seeking) -> None:
        self._found[question] = seek()
