"""Checks that a provider's listing comes from the account that holds its machines."""

from nodeyard.engine.state import State
from nodeyard.engine.state.calls import Observation
from nodeyard.engine.state.provider import Provider
from nodeyard.util.text import plural


def describe_owned(state: State, provider: Provider) -> str | None:
    """Describe what would leak if the provider were removed or repointed, such as "3 nodes"."""
    counts = [{"node": len(provider.nodes)}, *state.hooks.count_on_provider(state, provider)]
    return next((plural(n, noun) for each in counts for noun, n in each.items() if n), None)


def verify(state: State, provider: Provider, seen: Observation) -> str | None:
    """Store the listing's identity, or return an error message if it is the wrong account."""
    record = provider.record
    if seen.identity == record.identity:
        return None
    owned = describe_owned(state, provider)
    if record.identity and owned and seen.ours.keys().isdisjoint(provider.nodes):
        return (
            f"it now connects to '{seen.identity}', but has {owned} on '{record.identity}'; "
            "restore its old settings, and add the new account as a separate provider"
        )
    record.identity = seen.identity
    state.journal.save(record)
    return None
