"""Tokens, tenants and signing in."""

from collections.abc import Iterator
from functools import partial

from nodeyard.client.answers import parse
from nodeyard.client.calls.base import Duration, _Calls, duration
from nodeyard.client.errors import ReplyLost, Unreachable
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
        """Only this answer has the secret, so the request is not repeated if its reply is lost."""
        body = {"name": name, "tenant": tenant, "role": role, "ttl": duration(ttl)}
        try:
            return parse(NewToken, self._request("POST", "tokens", body=body, once=True))
        except ReplyLost as error:
            raise Unreachable(
                f"{error}; if token {name} was made, its secret is lost: "
                "revoke it, and create it again"
            ) from None

    def tokens(self) -> Iterator[Token]:
        return map(partial(parse, Token), self._items("tokens"))

    def revoke_token(self, name: str) -> None:
        self._request("DELETE", "tokens", name)

    def tenants(self) -> Iterator[Tenant]:
        return map(partial(parse, Tenant), self._items("tenants"))

    def whoami(self) -> Identity:
        return parse(Identity, self._request("GET", "whoami"))

    def create_sign_in_link(self) -> SignInLink:
        """Make a link that signs a browser in to the web page, once, with this client's rights."""
        link = self._request("POST", "sign-in-links")
        return parse(SignInLink, link | {"url": self._transport.urls[0] + link["path"]})
