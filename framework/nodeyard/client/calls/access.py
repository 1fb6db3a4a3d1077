"""Tokens, tenants and signing in."""

from collections.abc import Iterator

from nodeyard.client.calls.base import Duration, _Calls, duration
from nodeyard.client.errors import ReplyLost, Unreachable
from nodeyard.client.responses import parse
from nodeyard.client.types import Identity, NewToken, SignInLink, Tenant, Token


class _Access(_Calls):
    def create_token(
        self,
        name: str,
        *,
        tenant: str | None = None,
        role: str = "user",
        ttl: Duration | None = None,
    ) -> NewToken:
        """Create a token. The secret is returned only once, so a lost response is not retried."""
        body = {"name": name, "tenant": tenant, "role": role, "ttl": duration(ttl)}
        try:
            return self._call(NewToken, "POST", "tokens", body=body, once=True)
        except ReplyLost as error:
            raise Unreachable(
                f"{error}; if token {name} was made, its secret is lost: "
                "revoke it, and create it again"
            ) from None

    def rotate_token(
        self, name: str, *, overlap: Duration | None = None, ttl: Duration | None = None
    ) -> NewToken:
        """Give a token a new secret. The old one works for `overlap`, by default an hour."""
        body = {"overlap": duration(overlap), "ttl": duration(ttl)}
        try:
            return self._call(NewToken, "POST", "tokens", name, "rotate", body=body, once=True)
        except ReplyLost as error:
            raise Unreachable(
                f"{error}; if token {name} was rotated, its new secret is lost, and rotating it "
                "again ends the secret that is in use at once"
            ) from None

    def tokens(self) -> Iterator[Token]:
        return self._list(Token, "tokens")

    def revoke_token(self, name: str) -> None:
        self._request("DELETE", "tokens", name)

    def enable_token(self, name: str) -> Token:
        """Enable a token that was disabled when the store was restored from a backup."""
        return self._call(Token, "POST", "tokens", name, "enable")

    def tenants(self) -> Iterator[Tenant]:
        return self._list(Tenant, "tenants")

    def whoami(self) -> Identity:
        return self._call(Identity, "GET", "whoami")

    def create_sign_in_link(self) -> SignInLink:
        """Make a link that signs a browser in to the web page, once, with this client's rights."""
        link = self._request("POST", "sign-in-links")
        return parse(SignInLink, link | {"url": self._transport.urls[0] + link["path"]})
