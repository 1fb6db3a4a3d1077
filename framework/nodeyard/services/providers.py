"""Showing, pausing and resuming providers, and purging what was left on them."""

from nodeyard.engine.control import admin
from nodeyard.engine.explain.quota_usage import usage_of
from nodeyard.engine.reconcile import orphans
from nodeyard.engine.state.calls import ObservedResources
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.ledger import WHOLE
from nodeyard.engine.state.provider import CONDITIONS, Provider
from nodeyard.runtime.loop import listing_of
from nodeyard.sdk import Owner
from nodeyard.services.base import Service
from nodeyard.services.paging import Paging, chosen_states
from nodeyard.wire import providers as wire


class ProviderService(Service):
    def page(self, states: list[str] | None, paging: Paging) -> wire.ProviderPage:
        chosen, providers = chosen_states(states, CONDITIONS), self.state.providers.values()
        numbered = (item for item in enumerate(providers) if item[1].condition()[0] in chosen)
        return paging.page(wire.ProviderPage, numbered, provider_view)

    def get(self, name: str) -> wire.Provider:
        return provider_view(self.state.find_provider(name))

    async def pause(self, name: str, reason: str) -> wire.Provider:
        provider = await self.engine.command(lambda state: admin.pause(state, name, reason))
        return provider_view(provider)

    async def resume(self, name: str) -> wire.Provider:
        return provider_view(await self.engine.command(lambda state: admin.resume(state, name)))

    async def purge(self, name: str, body: wire.PurgeRequest, wait: float) -> wire.Purge:
        found = await self._purgeable(name)
        owners = [owner for owner in found if body.installation in (None, owner.installation)]
        done = not owners
        if not body.dry_run:
            installation, confirmed = body.installation or "", body.nodes or []
            owners = await self.engine.command(
                lambda state: admin.purge(state, name, installation, confirmed)
            )
            done = await self.engine.wait_until(
                listing_of(name),
                lambda state: set(owners).isdisjoint(state.find_provider(name).record.purging),
                wait,
            )
        items = []
        for owner in sorted(set(owners) & found.keys()):
            left = found[owner]
            items += [wire.Leftover.of(owner, kind="instance", id=it.id) for it in left.instances]
            items += [wire.Leftover.of(owner, kind=it.kind, id=it.id) for it in left.resources]
        return wire.Purge(dry_run=body.dry_run, done=done, items=items)

    async def _purgeable(self, name: str) -> dict[Owner, ObservedResources]:
        """Have the provider listed again, and return what a purge could delete there."""
        timeout = 2 * self.state.find_provider(name).policy.call_timeout
        await self.engine.command(lambda state: admin.ask_for_listing(state, name))
        answered = await self.engine.wait_until(
            listing_of(name), lambda state: not state.find_provider(name).polling.asked, timeout
        )
        provider = self.state.find_provider(name)
        if not answered or provider.fault or provider.rate_limited_until is not None:
            cause = provider.fault or provider.condition()[1] or "it does not answer"
            raise Refused("provider-failed", f"provider {name} cannot be listed: {cause}")
        return orphans.purgeable(self.state, provider)


def provider_view(provider: Provider) -> wire.Provider:
    condition, reason = provider.condition()
    strays = sum(orphan.stray for orphan in provider.orphans.values())
    return wire.Provider.of(
        provider,
        driver=provider.policy.driver or None,
        priority=provider.policy.priority,
        state=condition,
        healthy=provider.quota_known and not provider.fault and condition != "failing",
        reason=reason,
        nodes=len(provider.nodes),
        leaks=len(provider.orphans) - strays,
        strays=strays,
        quota=usage_of(provider, WHOLE),
        quota_error=provider.quota.stale or (provider.fault if provider.quota_known else None),
        labels={
            label: {
                "cost": provider.quota.costs.get(label),
                "quota": usage_of(provider, label),
                "reason": provider.block_reason(label),
                "last_failure": str(last.error) if (last := provider.backoffs.get(label)) else None,
            }
            for label in provider.policy.labels
        },
    )
