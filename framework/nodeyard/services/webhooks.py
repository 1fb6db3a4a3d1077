"""Delivers events to webhooks. Each reads the history at its own pace, so nothing waits for it."""

import asyncio
import contextvars
import json
from functools import partial
from itertools import islice

from nodeyard.config.webhooks import WebhookSettings
from nodeyard.engine.state.caller import ADMIN
from nodeyard.engine.state.errors import Refused
from nodeyard.engine.state.timers import backoff
from nodeyard.engine.webhooks import cursors
from nodeyard.model.records import Event
from nodeyard.runtime import webhook_requests
from nodeyard.runtime.coordinator import Unavailable
from nodeyard.runtime.logs import log
from nodeyard.runtime.loop import EngineLoop, events_of
from nodeyard.services.base import Service
from nodeyard.util import limits
from nodeyard.util.units import format_duration
from nodeyard.wire import overview as wire

_FAILURES_BEFORE_ALARM = 3
_EVENTS_IN_A_STEP = 1_000
_STEP_SECONDS = 0.1
# How often the place in the history is stored: while events are sent, and while none matches.
_SAVE_SECONDS, _IDLE_SAVE_SECONDS = 1.0, 60.0


class Webhooks(Service):
    def __init__(self, engine: EngineLoop) -> None:
        super().__init__(engine)
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def start(self) -> None:
        """Start a sender for each webhook in the config. One ends when its webhook is removed."""
        webhook_requests.read_certificates_again()
        for name in self.engine.coordinator.config.settings.webhooks:
            if name not in self._tasks or self._tasks[name].done():
                # An empty context, so that the task does not act with the token of a request.
                sending = _Sender(self.engine, name).run()
                self._tasks[name] = asyncio.create_task(sending, context=contextvars.Context())


class _Sender(Service):
    def __init__(self, engine: EngineLoop, name: str) -> None:
        super().__init__(engine)
        self._name, self._clock = name, engine.coordinator.clock
        self._after = self._failures = 0
        self._saved_at = self._clock.monotonic()

    async def run(self) -> None:
        engine = self.engine
        while not engine.stopping and (webhook := self._settings()):
            try:
                if engine.coordinator.leads and not engine.coordinator.is_copy:
                    await self._step(webhook)
            except (Unavailable, Refused):
                await asyncio.sleep(1)
            except Exception:
                log.exception("webhook %s failed because of a bug; trying again", self._name)
                await asyncio.sleep(60)
            await asyncio.sleep(backoff(self._failures) if self._failures else _STEP_SECONDS)
            await engine.wait_until(
                events_of(None), lambda state: state.journal.history.last_id > self._after
            )

    def _settings(self) -> WebhookSettings | None:
        return self.engine.coordinator.config.settings.webhooks.get(self._name)

    async def _step(self, webhook: WebhookSettings) -> None:
        self._after = max(self._after, self.state.webhooks[self._name].after)
        events = self.state.journal.history.oldest_first(ADMIN, self._after)
        has_sent = False
        for event in list(islice(events, _EVENTS_IN_A_STEP)):
            # Sending a webhook the news of its own lost event could go on for ever.
            is_own = event.details.get("webhook") == self._name
            if webhook.wants(event.kind, event.tenant) and not is_own:
                is_current = self._settings() == webhook and not self.engine.stopping
                if not (is_current and await self._deliver(webhook, event)):
                    break
                has_sent = True
                await asyncio.sleep(1 / limits.WEBHOOK_RATE)
            self._after = event.id
            if has_sent:
                await self._save(_SAVE_SECONDS)
        await self._save(0 if has_sent else _IDLE_SAVE_SECONDS)

    async def _save(self, interval: float) -> None:
        if self._clock.monotonic() >= self._saved_at + interval:
            self._saved_at = self._clock.monotonic()
            await self.engine.own_command(
                partial(cursors.advance, name=self._name, after=self._after)
            )

    async def _deliver(self, webhook: WebhookSettings, event: Event) -> bool:
        """Try to send the event, and return whether it is done with."""
        engine, name, now = self.engine, self._name, self._clock.time()
        data = wire.Event.of(event).model_dump(mode="json")
        body = json.dumps({"type": event.kind, "timestamp": data["time"], "data": data}).encode()
        # A restored backup issues the same event ids again, but not at the same times.
        message_id = f"{self.state.installation}-{event.id}-{int(event.time)}"
        try:
            await engine.in_thread(
                partial(webhook_requests.send, webhook, message_id, int(now), body)
            )
        except webhook_requests.NotDelivered as error:
            cause = engine.coordinator.factory.redact(str(error))
            is_old = self._failures and now > event.time + limits.WEBHOOK_SECONDS
            self._failures += 1
            if self._failures < _FAILURES_BEFORE_ALARM:
                log.warning("webhook %s did not take event %s: %s", name, event.id, cause)
            if self._failures >= _FAILURES_BEFORE_ALARM:
                await engine.own_command(partial(cursors.set_failure, name=name, cause=cause))
            if not (error.is_final or is_old):
                return False
            cause += "" if error.is_final else f", for {format_duration(limits.WEBHOOK_SECONDS)}"
            await engine.own_command(lambda state: cursors.give_up(state, name, event.id, cause))
        else:
            if self._failures:
                self._failures = 0
                await engine.own_command(partial(cursors.set_failure, name=name, cause=None))
        return True
