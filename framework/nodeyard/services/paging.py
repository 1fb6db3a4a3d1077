"""Filtering a list, and cutting it into pages."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from nodeyard.engine.state.errors import Refused
from nodeyard.util.text import quote, suggestion
from nodeyard.wire.base import Page

T = TypeVar("T")
P = TypeVar("P", bound=Page[Any])


def chosen_states(given: list[str] | None, known: Iterable[str]) -> set[str]:
    """Return the states that a `state` filter names, or all of them if it names none."""
    states = {str(state) for state in known}
    chosen = {word.strip() for each in given or () for word in each.split(",") if word.strip()}
    for word in chosen - states:
        raise Refused("invalid-request", f"unknown state {quote(word)}{suggestion(word, states)}")
    return chosen or states


def having(items: Iterable[T], wanted: Mapping[str, str | None]) -> Iterable[T]:
    """Keep the items whose attributes have the `wanted` values. None matches any value."""
    given = [(name, value) for name, value in wanted.items() if value is not None]
    return (it for it in items if all(getattr(it, k) == v for k, v in given)) if given else items


@dataclass(frozen=True, slots=True)
class Paging:
    limit: int
    cursor: int | None
    """The number of the last item on the previous page."""

    def page(
        self,
        kind: type[P],
        numbered: Iterable[tuple[int, T]],
        view: Callable[[T], Any],
        *,
        descending: bool = False,
    ) -> P:
        """Items keep their numbers, so a list that changes between pages skips and repeats none."""
        if (last := self.cursor) is not None:
            numbered = (it for it in numbered if (it[0] < last if descending else it[0] > last))
        found = list(islice(numbered, self.limit + 1))
        cursor = str(found[self.limit - 1][0]) if len(found) > self.limit else None
        return kind(items=[view(item) for _, item in found[: self.limit]], next=cursor)
