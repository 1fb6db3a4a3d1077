"""The routes for tokens, tenants and signing in."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from nodeyard.api import tokenviews as views
from nodeyard.api.bodies import TokenRequest
from nodeyard.api.keyring import Keyring, bearer, digest, new_secret
from nodeyard.api.parameters import DEFAULT_LIMIT, Cursor, Limit, page
from nodeyard.api.permissions import EVERYONE, Who, open_to
from nodeyard.api.routers import new_router
from nodeyard.engine import tokens
from nodeyard.runtime.service import Service
from nodeyard.units import format_time

_UNCACHED = {"Cache-Control": "no-store"}


def routes(service: Service, keyring: Keyring) -> APIRouter:
    router, now = new_router("", "access"), service.coordinator.clock.time

    @router.post("/tokens", status_code=201)
    async def create_token(body: TokenRequest, caller: Who, response: Response) -> views.NewToken:
        """Make a token. Only its hash is kept, so this reply alone has the secret."""
        secret = new_secret()
        token = await service.command(
            lambda state: tokens.create(state, caller, digest(secret), **dict(body))
        )
        response.headers.update(_UNCACHED)
        return views.NewToken(**dict(views.Token.of(now(), token)), token=secret)

    @router.get("/tokens", response_model=views.TokenPage)
    async def list_tokens(limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None) -> Any:
        """List tokens, oldest first, the expired too. The server's own is not among them."""
        numbered = ((token.serial, token) for token in service.state.tokens.values())
        return page(numbered, partial(views.Token.of, now()), limit, cursor)

    @router.delete("/tokens/{name}", status_code=204)
    async def revoke_token(name: str) -> None:
        """Revoke a token, and end the commands that it runs. Its tenant's leases stay."""
        await service.command(lambda state: tokens.revoke(state, name))

    @router.get("/tenants", response_model=views.TenantPage)
    @open_to(EVERYONE)
    async def list_tenants(caller: Who, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None) -> Any:
        """List the tenants that are in the config, have a token, or have nodes."""
        state = service.state
        names = views.tenants_seen_by(state, caller)
        return page(enumerate(names), partial(views.Tenant.of, state), limit, cursor)

    @router.get("/whoami")
    @open_to(EVERYONE)
    async def whoami(caller: Who) -> views.Identity:
        """Say whose token this is."""
        return views.Identity.of(caller)

    @router.post("/sign-in-links", status_code=201)
    @open_to(EVERYONE)
    async def create_sign_in_link(caller: Who, response: Response) -> views.SignInLink:
        """Make a link that signs a browser in to the web page, once, as the caller."""
        path, expires_at = keyring.new_link(caller)
        response.headers.update(_UNCACHED)
        return views.SignInLink(path=path, expires_at=format_time(expires_at))

    return router


def sign_in_route(keyring: Keyring) -> APIRouter:
    """It is the web page's own, and takes a link's code in place of a token."""
    router = APIRouter(include_in_schema=False)

    @router.post("/page/sign-in")
    async def sign_in(request: Request, response: Response) -> dict[str, str]:
        token, expires_at = keyring.sign_in(bearer(request.headers))
        response.headers.update(_UNCACHED)
        return {"token": token, "expires_at": format_time(expires_at)}

    return router
