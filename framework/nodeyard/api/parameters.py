"""The query parameters and the headers that several routes share."""

from typing import Annotated

from fastapi import Depends, Query

from nodeyard.services.paging import Paging
from nodeyard.util import limits

NO_STORE = {"Cache-Control": "no-store"}

Wait = Annotated[
    float,
    Query(ge=0, le=limits.WAIT_SECONDS, description="The most seconds to delay the reply."),
]
States = Annotated[
    list[str] | None, Query(alias="state", description="For several, repeat it or use commas.")
]
Tenant = Annotated[str | None, Query(description="List only what belongs to this tenant.")]
_Limit = Annotated[int, Query(ge=1, le=limits.PAGE_ITEMS)]
_Cursor = Annotated[
    str | None, Query(pattern=r"^[0-9]{1,18}$", description="`next` from the previous page.")
]


async def _paging(limit: _Limit = 100, cursor: _Cursor = None) -> Paging:
    return Paging(limit, None if cursor is None else int(cursor))


Paged = Annotated[Paging, Depends(_paging)]
