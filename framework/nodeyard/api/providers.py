"""The routes for providers."""

from typing import Any

from fastapi import APIRouter

from nodeyard.api import views
from nodeyard.api.bodies import PauseRequest, PurgeRequest
from nodeyard.api.parameters import DEFAULT_LIMIT, Cursor, Limit, States, Wait, chosen_states, page
from nodeyard.api.permissions import EVERYONE, open_to
from nodeyard.api.routers import new_router
from nodeyard.engine import operators, sweep
from nodeyard.engine.calls import Remains
from nodeyard.engine.errors import Refused
from nodeyard.engine.provider import CONDITIONS
from nodeyard.runtime.service import Service, listing_of
from nodeyard.sdk import Owner


def routes(service: Service) -> APIRouter:
    router = new_router("/providers", "providers")

    @router.get("", response_model=views.ProviderPage)
    @open_to(EVERYONE)
    async def list_providers(
        states: States = None, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
    ) -> Any:
        """List providers, best first, with their health and quota."""
        chosen, providers = chosen_states(states, CONDITIONS), service.state.providers.values()
        numbered = (item for item in enumerate(providers) if item[1].condition()[0] in chosen)
        return page(numbered, views.Provider.of, limit, cursor)

    @router.get("/{name}")
    @open_to(EVERYONE)
    async def get_provider(name: str) -> views.Provider:
        return views.Provider.of(service.state.find_provider(name))

    @router.post("/{name}/pause")
    async def pause_provider(name: str, body: PauseRequest | None = None) -> views.Provider:
        """Give the provider no new leases or launches. Its nodes live on."""
        reason = (body or PauseRequest()).reason
        provider = await service.command(lambda state: operators.pause(state, name, reason))
        return views.Provider.of(provider)

    @router.post("/{name}/resume")
    async def resume_provider(name: str) -> views.Provider:
        """Lift a pause, a suspension, and a halt of the sweep."""
        return views.Provider.of(await service.command(lambda state: operators.resume(state, name)))

    @router.post("/{name}/purge")
    async def purge_provider(name: str, body: PurgeRequest, wait: Wait = 0) -> views.Purge:
        """Show or delete what another installation left, or our own strays.

        `wait` holds the reply until all of it is seen gone.
        """
        found = await _purgeable(service, name)
        owners = [owner for owner in found if body.installation in (None, owner.installation)]
        done = not owners
        if not body.dry_run:
            installation, confirmed = body.installation or "", body.nodes or []
            owners = await service.command(
                lambda state: operators.purge(state, name, installation, confirmed)
            )
            done = await service.wait_until(
                listing_of(name),
                lambda state: set(owners).isdisjoint(state.find_provider(name).record.purging),
                wait,
            )
        items = [
            item
            for owner in sorted(owners)
            for item in views.Leftover.all_of(owner, found.get(owner, Remains()))
        ]
        return views.Purge(dry_run=body.dry_run, done=done, items=items)

    return router


async def _purgeable(service: Service, name: str) -> dict[Owner, Remains]:
    """Return what a fresh listing shows."""
    patience = 2 * service.state.find_provider(name).policy.call_timeout
    await service.command(lambda state: operators.ask_for_listing(state, name))
    answered = await service.wait_until(
        listing_of(name), lambda state: not state.find_provider(name).polling.asked, patience
    )
    provider = service.state.find_provider(name)
    if not answered or provider.fault or provider.quiet_until is not None:
        cause = provider.fault or provider.condition()[1] or "it does not answer"
        raise Refused("provider-failed", f"provider {name} cannot be listed: {cause}")
    return sweep.purgeable(service.state, provider)
