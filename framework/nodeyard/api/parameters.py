"""Query parameters that several routes share, and the paging of lists."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Annotated, Any, TypeVar

from fastapi import Query
from starlette.requests import HTTPConnection

from nodeyard import limits
from nodeyard.engine.errors import Refused
from nodeyard.text import quote, suggestion

T = TypeVar("T")

Wait = Annotated[
    float,
    Query(ge=0, le=limits.WAIT_SECONDS, description="For how many seconds to hold the reply."),
]
States = Annotated[
    list[str] | None, Query(alias="state", description="Repeat it, or use commas, for several.")
]
Limit = Annotated[int, Query(ge=1, le=limits.PAGE_ITEMS)]
Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="A page's `next`.")]

DEFAULT_LIMIT = 100


async def refuse_unknown_parameters(connection: HTTPConnection) -> None:
    """An ignored filter would hand a script the wrong things to act on."""
    if connection.scope["query_string"] and connection.scope["type"] == "http":
        known = {field.alias for field in connection.scope["route"].dependant.query_params}
        for name in connection.query_params.keys() - known:
            message = f"unknown query parameter {quote(name)}{suggestion(name, known)}"
            raise Refused("invalid-request", message)


def chosen_states(given: list[str] | None, known: Iterable[str]) -> set[str]:
    states = {str(state) for state in known}
    chosen = {word.strip() for each in given or () for word in each.split(",") if word.strip()}
    for word in chosen - states:
        raise Refused("invalid-request", f"unknown state {quote(word)}{suggestion(word, states)}")
    return chosen or states


def page(
    numbered: Iterable[tuple[int, T]],
    view: Callable[[T], Any],
    limit: int,
    cursor: str | None,
    *,
    descending: bool = False,
) -> dict[str, Any]:
    """Return the items after `cursor`. Numbers are stable, so changes skip and repeat nothing."""
    if cursor is not None:
        last = int(cursor)
        numbered = (item for item in numbered if (item[0] < last if descending else item[0] > last))
    found = list(islice(numbered, limit + 1))
    return {
        "items": [view(item) for _, item in found[:limit]],
        "next": str(found[limit - 1][0]) if len(found) > limit else None,
    }
