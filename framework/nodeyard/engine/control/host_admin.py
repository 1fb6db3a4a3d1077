"""Commands for hosts: disable, enable and heartbeat."""

from nodeyard.engine.hosts import health
from nodeyard.engine.state import State
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.provider import Provider
from nodeyard.model.records import HostRecord
from nodeyard.util.text import listed, quote, suggestion


def find(state: State, name: str, provider: str | None) -> Provider:
    """Return the provider that has the host."""
    providers = [state.find_provider(provider)] if provider else list(state.providers.values())
    found = [each for each in providers if name in each.hosts.by_name or name in each.hosts.records]
    if len(found) > 1:
        names = listed(each.name for each in found)
        raise Refused("invalid-request", f"{names} each have a host {name}; name the provider")
    if found:
        return found[0]
    if unlisted := [
        each.name for each in providers if each.policy.has_hosts and not each.quota_known
    ]:
        raise Refused("provider-failed", f"the hosts of {listed(unlisted)} are not known yet")
    hosts = [host for each in providers for host in each.hosts.by_name]
    hint = suggestion(name, hosts) if hosts else "; Nodeyard has no list of hosts to look in"
    raise Refused("not-found", f"there is no host {quote(name)}{hint}")


def disable(
    state: State, provider: Provider, name: str, reason: str, *, evacuate: bool, replace: bool
) -> None:
    """Place no new nodes on a host. With `evacuate`, stack members move off it; leases stay."""
    if evacuate:
        state.hooks.evacuating(state, provider, name, replace)
    record = provider.hosts.records[name] = HostRecord(
        provider=provider.name, name=name, reason=reason, evacuate=evacuate, replace=replace
    )
    state.journal.save(record)
    health.note(state, provider, name, "disabled", f"is disabled: {reason}")
    _recheck_hosts(state, provider)


def enable(state: State, provider: Provider, name: str) -> None:
    if record := provider.hosts.records.pop(name, None):
        state.journal.drop(record)
        health.note(state, provider, name, "enabled", "is enabled")
        _recheck_hosts(state, provider)


def heartbeat(state: State, provider: Provider, name: str) -> None:
    if not provider.hosts.policy.heartbeats:
        message = f"provider {provider.name} takes no heartbeats; set its `placement.liveness`"
        raise Refused("wrong-state", message)
    if known := provider.hosts.by_name.get(name):
        health.record_heartbeat(state, provider, known)


def _recheck_hosts(state: State, provider: Provider) -> None:
    health.evaluate(state, provider)
    health.usable_hosts_changed(state, provider)
