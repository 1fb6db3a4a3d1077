"""The rows of hosts, which only those who see every tenant are sent."""

from nodeyard.engine.state import State
from nodeyard.engine.state.hosts import Health
from nodeyard.engine.state.provider import Provider
from nodeyard.services.dashboard.filters import Filters, Json
from nodeyard.services.hosts import host_view

_STATES = (Health.ALIVE, "disabled", "closed", Health.SUSPECT, Health.DEAD)

_Host = tuple[Provider, str]


def _condition(host: _Host) -> str:
    """A live host that takes no new nodes is not shown as alive."""
    provider, name = host
    closed = provider.hosts.why_closed(name)
    return Health.ALIVE if closed is None else closed if closed in _STATES else "closed"


def hosts(state: State, filters: Filters) -> Json:
    """List the hosts with a problem first, and otherwise keep the order of the API."""

    def is_match(host: _Host) -> bool:
        provider, name = host
        seen, record = provider.hosts.by_name[name].seen.host, provider.hosts.records.get(name)
        pairs = (f"{key}={value}" for key, value in seen.attributes.items())
        reason = record.reason if record else None
        return filters.matches(name, provider.name, seen.zone, seen.rack, reason, *pairs)

    def row(host: _Host) -> Json:
        view = host_view(state, *host)
        counts = {"nodes": len(view.nodes), "members": len(view.members)}
        return view.model_dump(exclude=set(counts)) | counts | {"state": _condition(host)}

    found = [
        (provider, name)
        for provider in (state.providers.values() if filters.caller.sees_all else ())
        if filters.provider in ("", provider.name)
        for name in provider.hosts.by_name
        if not filters.words or is_match((provider, name))
    ]
    found.sort(key=lambda host: -_STATES.index(_condition(host)))
    return filters.one_page_by_state(found, _STATES, _condition, row)
