"""The routes for tokens, tenants and signing in."""

from fastapi import APIRouter, Response

from nodeyard.api.parameters import NO_STORE, Paged
from nodeyard.api.permissions import Admin, Anyone
from nodeyard.services.authentication import Authenticator
from nodeyard.services.tokens import TokenService
from nodeyard.wire import tokens as wire


def add_routes(router: APIRouter, tokens: TokenService, authenticator: Authenticator) -> None:
    @router.post("/v1/tokens", status_code=201)
    async def create_token(
        body: wire.TokenRequest, caller: Admin, response: Response
    ) -> wire.NewToken:
        """Create a token. Only its hash is stored, so the secret is shown only this once."""
        response.headers.update(NO_STORE)
        return await tokens.create(caller, body)

    @router.get("/v1/tokens")
    async def list_tokens(paging: Paged) -> wire.TokenPage:
        """List all tokens except the server's own, oldest first, including expired ones."""
        return tokens.page(paging)

    @router.delete("/v1/tokens/{name}", status_code=204)
    async def revoke_token(name: str) -> None:
        """Revoke a token, ending its commands and pending leases but not its active leases."""
        await tokens.revoke(name)

    @router.post("/v1/tokens/{name}/rotate")
    async def rotate_token(
        name: str, response: Response, body: wire.RotateRequest | None = None
    ) -> wire.NewToken:
        """Give a token a new secret. The old secret works until the overlap ends."""
        response.headers.update(NO_STORE)
        return await tokens.rotate(name, body or wire.RotateRequest())

    @router.post("/v1/tokens/{name}/enable")
    async def enable_token(name: str) -> wire.Token:
        """Enable a token that was disabled when the store was restored from a backup."""
        return await tokens.enable(name)

    @router.get("/v1/tenants")
    async def list_tenants(caller: Anyone, paging: Paged) -> wire.TenantPage:
        """List the tenants that are in the config, have a token, or have nodes."""
        return tokens.tenants(caller, paging)

    @router.get("/v1/whoami")
    async def whoami(caller: Anyone) -> wire.Identity:
        """Show the name, role and tenant of the token that sent this request."""
        return tokens.identity(caller)

    @router.post("/v1/sign-in-links", status_code=201)
    async def create_sign_in_link(caller: Anyone, response: Response) -> wire.SignInLink:
        """Create a single-use link that signs a browser in to the web page as the caller."""
        response.headers.update(NO_STORE)
        return authenticator.new_link(caller)
