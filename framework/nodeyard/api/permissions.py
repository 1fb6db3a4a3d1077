"""Which roles may use a route.

A route says so with the type of its `caller` parameter. One that has none is for admins only.
Its service must still hide whatever the caller's tenant may not see.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends
from starlette.requests import HTTPConnection

from nodeyard.api.request_guard import CALLER
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.model.token_records import Role


@dataclass(frozen=True)
class RoleCheck:
    needs: str
    allows: Callable[[Caller], bool]

    async def __call__(self, connection: HTTPConnection) -> Caller:
        caller: Caller = connection.scope[CALLER]
        if not self.allows(caller):
            raise Refused("forbidden", f"{caller.name} is a {caller.role}; this needs {self.needs}")
        return caller


ADMINS = RoleCheck("an admin's token", lambda caller: caller.is_admin)
_USERS = RoleCheck("a user's or an admin's token", lambda caller: caller.role is not Role.VIEWER)
_READERS = RoleCheck("an admin's token, or that of a viewer with no tenant", lambda it: it.sees_all)

Admin = Annotated[Caller, Depends(ADMINS)]
User = Annotated[Caller, Depends(_USERS)]
GlobalReader = Annotated[Caller, Depends(_READERS)]
Anyone = Annotated[Caller, Depends(RoleCheck("any token", lambda _: True))]
