"""Each webhook's place in the history is stored, so that a restart or a failover loses no event."""

from nodeyard.engine.state import State
from nodeyard.model.codec import Stored
from nodeyard.model.records import WebhookRecord


def recover(state: State, stored: Stored) -> None:
    state.webhooks.update({record.id: record for record in stored.all(WebhookRecord)})


def apply_config(state: State) -> None:
    """A new webhook gets the events from now on."""
    for name in state.policy.webhooks:
        if name not in state.webhooks:
            state.webhooks[name] = WebhookRecord(id=name, after=state.journal.history.last_id)
            state.journal.save(state.webhooks[name])


def drop_removed(state: State) -> None:
    for name in [name for name in state.webhooks if name not in state.policy.webhooks]:
        set_failure(state, name, None)
        if state.config_grace is None:  # until then, it may come back and go on where it was
            state.journal.drop(state.webhooks.pop(name))


def advance(state: State, name: str, after: int) -> None:
    if (record := state.webhooks.get(name)) and after > record.after:
        record.after = after
        state.journal.save(record)


def set_failure(state: State, name: str, cause: str | None) -> None:
    is_failing = cause and name in state.policy.webhooks
    message = f"webhook {name} keeps failing: {cause}" if is_failing else None
    state.journal.alarm("webhook-failing", name, message)


def give_up(state: State, name: str, event_id: int, cause: str) -> None:
    message = f"webhook {name} did not get event {event_id}: {cause}"
    state.journal.note("webhook.failed", message, details={"webhook": name})
    advance(state, name, event_id)
