"""What a list is narrowed to, and the one page of it that is sent."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from nodeyard.api.parameters import chosen_states
from nodeyard.engine.callers import Caller

T = TypeVar("T")

Json = dict[str, Any]

ROWS = 50


@dataclass(frozen=True, slots=True)
class Filters:
    caller: Caller
    words: Sequence[str] = ()
    """In lower case. An item must have them all."""
    state: str | None = None
    provider: str | None = None
    label: str | None = None
    tenant: str | None = None
    page: int = 1

    def finds(self, *texts: str | None) -> bool:
        text = " ".join(filter(None, texts)).lower()
        return all(map(text.__contains__, self.words))

    def of_tenant(self, items: Iterable[T], tenant_of: Callable[[T], str | None]) -> Iterable[T]:
        """Keep what the caller may see, and of that what they asked for."""
        if not self.caller.sees_all:
            sees = self.caller.sees
            items = (item for item in items if sees(tenant_of(item)))
        if self.tenant:
            items = (item for item in items if tenant_of(item) == self.tenant)
        return items

    def one_page(self, items: Sequence[T], row: Callable[[T], Any], rows: int = ROWS) -> Json:
        """A page past the end is the last, since a list shrinks under those who read it."""
        pages = max(-(-len(items) // rows), 1)
        page = min(self.page, pages)
        start = (page - 1) * rows
        return {
            "items": [row(item) for item in items[start : start + rows]],
            "total": len(items),
            "first": start + 1,
            "page": page,
            "pages": pages,
            "states": {},
        }

    def one_page_by_state(
        self,
        items: Iterable[T],
        states: Iterable[str],
        state_of: Callable[[T], str],
        row: Callable[[T], Any],
        rows: int = ROWS,
    ) -> Json:
        """Count the items in each of `states`, and page those in the chosen one."""
        found = list(items)
        conditions = list(map(state_of, found))
        counts = Counter(conditions)
        if self.state:
            chosen = chosen_states([self.state], states)
            found = [item for item, each in zip(found, conditions, strict=True) if each in chosen]
        return self.one_page(found, row, rows) | {"states": {each: counts[each] for each in states}}
