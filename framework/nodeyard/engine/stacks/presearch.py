"""Moves the slow searches that the `each` and `fill` strategies need off the engine's thread."""

from collections.abc import Callable, Hashable
from functools import partial

from nodeyard.placement.problem_inputs import PresearchResult, SearchTask


class SearchFirst(Exception):
    """A search is needed first. Call `search` on a worker thread, then repeat the operation."""

    def __init__(self, search: Callable[[], None]) -> None:
        self.search = search


class Presearch:
    """Caches search results for one operation. A stale one is harmless, as plans are rechecked."""

    def __init__(self) -> None:
        self._found: dict[Hashable, PresearchResult | None] = {}

    def answer(self, question: Hashable, seek: SearchTask) -> PresearchResult | None:
        if question not in self._found:
            raise SearchFirst(partial(self._search, question, seek))
        return self._found[question]

    def _search(self, question: Hashable, seek: SearchTask) -> None:
        self._found[question] = seek()
