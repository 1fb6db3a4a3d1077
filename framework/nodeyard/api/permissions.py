"""Which roles may use a route. One that does not say is for admins."""

import enum
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query
from starlette.requests import HTTPConnection

from nodeyard.api.guard import CALLER
from nodeyard.engine.callers import Caller
from nodeyard.engine.errors import Refused
from nodeyard.model.records import Role

F = TypeVar("F", bound=Callable[..., Any])


class Audience(enum.Enum):
    EVERYONE = "any token"
    OVERSEERS = "an admin's token, or a viewer's that has no tenant"
    USERS = "a user's or an admin's token"
    ADMINS = "an admin's token"

    def admit(self, caller: Caller) -> None:
        allowed = {
            EVERYONE: True,
            OVERSEERS: caller.sees_all,
            USERS: caller.role is not Role.VIEWER,
            ADMINS: caller.is_admin,
        }
        if not allowed[self]:
            raise Refused("forbidden", f"{caller.name} is a {caller.role}; this needs {self.value}")


EVERYONE, OVERSEERS, USERS, ADMINS = Audience


def open_to(audience: Audience) -> Callable[[F], F]:
    """Let more than admins use a route, which must then keep each to what they may see."""

    def mark(endpoint: F) -> F:
        vars(endpoint)["audience"] = audience
        return endpoint

    return mark


def audience_of(endpoint: Callable[..., Any]) -> Audience:
    return getattr(endpoint, "audience", ADMINS)


async def authorize(connection: HTTPConnection) -> Caller:
    caller: Caller = connection.scope[CALLER]
    audience_of(connection.scope["endpoint"]).admit(caller)
    return caller


Who = Annotated[Caller, Depends(authorize)]
Tenant = Annotated[str | None, Query(description="Only what this tenant has.")]
