"""The filters that a user has set on one of the web page's lists, and its paging."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar

from nodeyard.engine.state.caller import Caller
from nodeyard.model.job_records import Job
from nodeyard.model.records import Event, Lease, Node
from nodeyard.services.paging import chosen_states, having

T = TypeVar("T")
R = TypeVar("R", Node, Job, Event)

Json = dict[str, Any]

ROWS = 50

_TERM = re.compile(r'"([^"]*)"|([^\s"]+)')
_ID = re.compile(r"[lnj]-[a-z0-9]{8}-\d+")
# Phones type curly quotes.
_PLAIN_QUOTES = str.maketrans("\u201c\u201d\u201e", '"""')


def metadata_pairs(lease: Lease) -> Iterator[str]:
    """Return a lease's metadata in the form in which a search finds it."""
    return (f"{key}={value}" for key, value in lease.request.metadata.items())


@dataclass(frozen=True)
class Filters:
    caller: Caller
    search: str = ""
    state: str = ""
    provider: str = ""
    label: str = ""
    tenant: str = ""
    page: int = 1
    period: str = ""
    by: str = ""
    """These two are for the usage view."""

    @cached_property
    def _terms(self) -> list[tuple[str, bool]]:
        """Each word or quoted phrase, and whether it must match exactly, as a whole id must."""
        found = _TERM.findall(self.search.lower().translate(_PLAIN_QUOTES))
        terms = (
            (quoted.strip() or word, not word or bool(_ID.fullmatch(word)))
            for quoted, word in found
        )
        return [term for term in terms if term[0]]

    @cached_property
    def words(self) -> set[str]:
        return {text for text, _ in self._terms}

    @cached_property
    def _exact(self) -> list[re.Pattern[str]]:
        """An exact term is no part of a longer name. A full stop may follow it."""
        return [
            re.compile(rf"(?<![\w-])(?<!\w\.){re.escape(text)}(?![\w-]|\.\w)")
            for text, is_exact in self._terms
            if is_exact
        ]

    def matches(self, *texts: str | None) -> bool:
        """Say whether every term of the search occurs somewhere in `texts`."""
        text = "\n".join(filter(None, texts)).lower()
        return all(map(text.__contains__, self.words)) and all(
            pattern.search(text) for pattern in self._exact
        )

    def of_tenant(self, items: Iterable[T], tenant_of: Callable[[T], str | None]) -> Iterable[T]:
        """Keep the items that the caller may see and that pass the tenant filter."""
        if not self.caller.sees_all:
            sees = self.caller.sees
            items = (item for item in items if sees(tenant_of(item)))
        if self.tenant:
            items = (item for item in items if tenant_of(item) == self.tenant)
        return items

    def apply(self, items: Iterable[R], is_match: Callable[[R], bool]) -> Iterable[R]:
        """Keep the items that the caller may see and that pass every filter but the state."""
        wanted = {"provider": self.provider or None, "label": self.label or None}
        found = having(self.of_tenant(items, attrgetter("tenant")), wanted)
        return filter(is_match, found) if self.words else found

    def one_page(self, items: Sequence[T], row: Callable[[T], Any], rows: int = ROWS) -> Json:
        """Return the chosen page, or the last one if the list has become too short for it."""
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
        """Count the items in each of `states`, and return a page of those in the chosen state."""
        found = list(items)
        conditions = list(map(state_of, found))
        counts = Counter(conditions)
        if self.state:
            chosen = chosen_states([self.state], states)
            found = [item for item, each in zip(found, conditions, strict=True) if each in chosen]
        return self.one_page(found, row, rows) | {"states": {each: counts[each] for each in states}}
