"""The checks that come before every route that needs a token."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute

from nodeyard.api.permissions import ADMINS, RoleCheck
from nodeyard.engine.state.errors import Refused
from nodeyard.util.text import quote, suggestion


class CheckedRoute(APIRoute):
    """Checks the caller's role, and refuses unknown query parameters, before anything is parsed."""

    @property
    def role_check(self) -> RoleCheck:
        calls = (each.call for each in self.dependant.dependencies)
        return next((call for call in calls if isinstance(call, RoleCheck)), ADMINS)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, check_role = super().get_route_handler(), self.role_check
        dependants = (self.dependant, *self.dependant.dependencies)
        known = {field.alias for each in dependants for field in each.query_params}

        async def check_and_handle(request: Request) -> Response:
            await check_role(request)
            # If a misspelt filter were ignored, a script would act on the wrong things.
            for name in request.query_params.keys() - known:
                message = f"unknown query parameter {quote(name)}{suggestion(name, known)}"
                raise Refused("invalid-request", message)
            return await handle(request)

        return check_and_handle
