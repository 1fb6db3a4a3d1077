"""Showing, disabling and enabling hosts, and recording their heartbeats."""

from nodeyard.engine.control import host_admin
from nodeyard.engine.state import State
from nodeyard.engine.state.hosts import Health
from nodeyard.engine.state.provider import Provider
from nodeyard.sdk import add
from nodeyard.services.base import Service
from nodeyard.services.paging import Paging, chosen_states
from nodeyard.wire import hosts as wire


class HostService(Service):
    def page(self, provider: str | None, states: list[str] | None, paging: Paging) -> wire.HostPage:
        state, chosen = self.state, chosen_states(states, Health)
        numbered = sorted(
            (known.serial, (each, name))
            for each in ([state.find_provider(provider)] if provider else state.providers.values())
            for name, known in each.hosts.by_name.items()
            if known.health in chosen
        )
        return paging.page(wire.HostPage, numbered, lambda item: host_view(state, *item))

    def get(self, name: str, provider: str | None) -> wire.Host:
        return host_view(self.state, host_admin.find(self.state, name, provider), name)

    async def disable(
        self, name: str, provider: str | None, body: wire.DisableRequest
    ) -> wire.Host:
        def disable(state: State) -> None:
            host_admin.disable(state, host_admin.find(state, name, provider), name, **dict(body))

        await self.engine.command(disable)
        return self.get(name, provider)

    async def enable(self, name: str, provider: str | None) -> wire.Host:
        def enable(state: State) -> wire.Host:
            owner = host_admin.find(state, name, provider)
            host_admin.enable(state, owner, name)
            return host_view(state, owner, name)

        return await self.engine.command(enable)

    async def record_heartbeat(self, name: str, provider: str | None) -> None:
        await self.engine.command(
            lambda state: host_admin.heartbeat(state, host_admin.find(state, name, provider), name)
        )


def host_view(state: State, provider: Provider, name: str) -> wire.Host:
    hosts, record = provider.hosts, provider.hosts.records.get(name)
    ledger, known = hosts.ledger, hosts.by_name.get(name)
    host = ledger.hosts[ledger.columns[name]] if known else None
    booked = add(*(booking.amounts for booking, _ in ledger.on(name).values()))
    nodes = [provider.nodes[key] for key in ledger.on(name) if key in provider.nodes]
    sites = [lease.site for node in nodes if (lease := state.open_lease(node)) and lease.site]
    causes = [stack.stuck.get(it.member) for it in sites if (stack := state.stacks.get(it.stack))]
    resources = {}
    if host:
        for each, capacity in host.capacity.items():
            usable, ours, foreign = host.usable(each), booked.get(each, 0), host.usage.get(each, 0)
            free = round(usable - ours - foreign, 6)
            resources[each] = wire.HostResource(
                capacity=capacity, usable=round(usable, 6), ours=ours, foreign=foreign, free=free
            )
    return wire.Host(
        name=name,
        provider=provider.name,
        state=wire.Health(known.health if known else Health.DEAD),
        closed=hosts.why_closed(name),
        disabled=record.reason if record else None,
        evacuating=bool(record and record.evacuate),
        obstacle=causes[0] if causes and all(causes) else None,
        zone=host.zone if host else None,
        rack=host.rack if host else None,
        attributes=dict(host.attributes) if host else {},
        resources=resources,
        nodes=[node.id for node in nodes],
        members=[f"{site.stack}/{site.member}" for site in sites],
    )
