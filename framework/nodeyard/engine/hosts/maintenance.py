"""What an operator, or a host itself, can say of a host."""

from nodeyard.engine.errors import Refused
from nodeyard.engine.hosts import health
from nodeyard.engine.provider import Provider
from nodeyard.engine.stacks import members
from nodeyard.engine.state import State
from nodeyard.model.records import HostRecord
from nodeyard.text import listed, quote, suggestion


def find(state: State, name: str, provider: str | None) -> Provider:
    """Return the provider that has the host."""
    among = [state.find_provider(provider)] if provider else list(state.providers.values())
    found = [each for each in among if name in each.fleet.hosts or name in each.fleet.records]
    if len(found) > 1:
        names = listed(each.name for each in found)
        raise Refused("invalid-request", f"{names} each have a host {name}; name the provider")
    if found:
        return found[0]
    if unheard := [each.name for each in among if each.policy.has_hosts and not each.quota_known]:
        raise Refused("provider-failed", f"the hosts of {listed(unheard)} are not known yet")
    hint = suggestion(name, [host for each in among for host in each.fleet.hosts])
    raise Refused("not-found", f"there is no host {quote(name)}{hint}")


def disable(
    state: State, provider: Provider, name: str, reason: str, *, evacuate: bool, replace: bool
) -> None:
    """Give a host nothing new. With `evacuate`, stacks leave it; leases stay until they end."""
    if evacuate and not replace and (provider.cannot_migrate or not provider.policy.migrates):
        running = [
            f"{stack.name}/{member}"
            for stack in members.stacks_on(state, provider)
            for member in stack.leases
            if members.host_of(lease := stack.lease_of(member)) == name
            and not members.has_not_started(state, lease)
        ]
        if running:
            raise Refused(
                "wrong-state",
                f"{provider.name} cannot move a running instance; with --replace, "
                f"{listed(running)} get new nodes, and their disks are lost",
            )
    record = provider.fleet.records[name] = HostRecord(
        provider=provider.name, name=name, reason=reason, evacuate=evacuate, replace=replace
    )
    state.journal.save(record)
    for stack in members.stacks_on(state, provider) if evacuate else ():
        for member in stack.leases:
            # What is told of it from now on is about this order, and not an earlier one.
            if members.host_of(stack.lease_of(member)) == name:
                stack.setbacks.pop(member, None)
                stack.stuck.pop(member, None)
                stack.failures = 0
    health.note(state, provider, name, "disabled", f"is disabled: {reason}")
    _reconsider(state, provider)


def enable(state: State, provider: Provider, name: str) -> None:
    if record := provider.fleet.records.pop(name, None):
        state.journal.drop(record)
        health.note(state, provider, name, "enabled", "is enabled")
        _reconsider(state, provider)


def beat(state: State, provider: Provider, name: str) -> None:
    if not provider.fleet.policy.heartbeats:
        message = f"provider {provider.name} takes no heartbeats; set its placement's liveness"
        raise Refused("wrong-state", message)
    if known := provider.fleet.hosts.get(name):
        health.hear(state, provider, known)


def _reconsider(state: State, provider: Provider) -> None:
    health.judge(state, provider)
    health.reconsider(state, provider)
