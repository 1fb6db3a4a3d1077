"""Creating, listing and revoking tokens, and showing tenants."""

from dataclasses import replace
from functools import partial

from nodeyard.engine.auth import tokens
from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.model.token_records import Token
from nodeyard.services.authentication import digest, new_secret
from nodeyard.services.base import Service
from nodeyard.services.paging import Paging
from nodeyard.wire import tokens as wire


class TokenService(Service):
    async def create(self, caller: Caller, body: wire.TokenRequest) -> wire.NewToken:
        secret = new_secret()
        token = await self.engine.command(
            lambda state: tokens.create(state, caller, digest(secret), **dict(body))
        )
        return wire.NewToken.of(self._view(token), token=secret)

    async def rotate(self, name: str, body: wire.RotateRequest) -> wire.NewToken:
        secret = new_secret()
        token = await self.engine.command(
            lambda state: tokens.rotate(state, name, digest(secret), body.overlap, body.ttl)
        )
        return wire.NewToken.of(self._view(token), token=secret)

    def identity(self, caller: Caller) -> wire.Identity:
        end = tokens.end_of_overlap(self.state, caller)
        return wire.Identity.of(caller, expires_at=end or caller.expires_at)

    def page(self, paging: Paging) -> wire.TokenPage:
        numbered = ((token.serial, token) for token in self.state.tokens.values())
        return paging.page(wire.TokenPage, numbered, self._view)

    async def revoke(self, name: str) -> None:
        await self.engine.command(lambda state: tokens.revoke(state, name))

    async def enable(self, name: str) -> wire.Token:
        return self._view(await self.engine.command(lambda state: tokens.enable(state, name)))

    def tenants(self, caller: Caller, paging: Paging) -> wire.TenantPage:
        numbered = enumerate(tenants_seen_by(self.state, caller))
        return paging.page(wire.TenantPage, numbered, partial(tenant_view, self.state))

    def _view(self, token: Token) -> wire.Token:
        now = self.engine.coordinator.clock.time()
        expired = token.expires_at is not None and token.expires_at <= now
        overlap = token.rotation.old_expires_at if token.rotation else now
        return wire.Token.of(
            token,
            name=token.id,
            expired=expired,
            rotated_at=token.rotation and token.rotation.time,
            overlap_ends_at=overlap if overlap > now else None,
        )


def tenant_view(state: State, name: str) -> wire.Tenant:
    policy = state.policy.tenant(name)
    used = {**dict.fromkeys(policy.limits, 0), **state.used.get(name, {})}
    if state.policy.omits_tenant(name):
        policy = replace(policy, labels=(), stacks=False)
    return wire.Tenant.of(
        policy,
        name=name,
        used=used,
        waiting=queue.size if (queue := state.queue.tenants.get(name)) else 0,
        longest_lease_seconds=policy.longest_lease,
        longest_hold_seconds=min(policy.longest_hold, policy.longest_lease or policy.longest_hold),
        longest_queue_timeout_seconds=state.policy.longest_queue_timeout(name),
    )


def tenants_seen_by(state: State, caller: Caller) -> list[str]:
    named = {*state.policy.tenants, *state.used, *(each.tenant for each in state.tokens.values())}
    # The leases of clusters and images have KIND:NAME as their tenant, which is not a real one.
    return sorted(name for name in named if name and ":" not in name and caller.sees(name))
