"""Runs the real engine on the provider under test, one call at a time, so a case can interrupt."""

from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar

from nodeyard.engine.control import admin
from nodeyard.engine.leases import leases
from nodeyard.engine.state import State
from nodeyard.engine.state.calls import AnyCall, Launch, Observation, Remove
from nodeyard.engine.state.errors import Refused
from nodeyard.model import codec
from nodeyard.model.records import Event, Installation, Lease, LeaseState, NodeState, Request
from nodeyard.runtime.coordinator import Coordinator
from nodeyard.runtime.thread_pool import Hung, within
from nodeyard.store.memory import MemoryStore
from nodeyard.testing.conformance.driver_calls import SLACK
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.outcomes import Breach, require
from nodeyard.util.units import format_duration

T = TypeVar("T")

CRASH = object()
"""Stands in for a call's result, to simulate a server that dies before it gets the result."""


class EngineRunner(AbstractContextManager["EngineRunner"]):
    def __init__(self, harness: Harness) -> None:
        self.launches = 0
        self.first_launch_result: object | None = None
        """What to give the engine instead of the first launch's result: an error, or `CRASH`."""
        self._harness = harness
        self._events: list[Event] = []
        self._calls: deque[AnyCall] = deque()
        self._store = MemoryStore()
        installation = Installation(id=harness.installation)
        self._store.commit({codec.key_of(installation): codec.encode(installation)})
        harness.require_budget()
        harness.cleanup.is_needed = True
        self._start()

    def __exit__(self, *exception: object) -> None:
        if any(exception):
            self._harness.cleanup.is_uncertain = True
            self._harness.restart_lag()
        self._coordinator.close()

    @property
    def state(self) -> State:
        return self._coordinator.state

    def lease(self) -> str:
        """Lease one node, and return the lease's id once it is active."""
        request, policy = (
            Request(nodes={self._harness.label: 1}, ttl=86_400.0),
            self._harness.policy,
        )
        try:
            lease_id = self._do(lambda state: leases.create(state, "check", request, None)).id
        except Refused as refusal:
            raise Breach(str(refusal)) from None
        self.run_until(
            lambda: self.state.leases[lease_id].state is not LeaseState.PENDING,
            policy.launch_timeout + policy.listing_lag,
            "the lease was not served",
        )
        lease: Lease = self.state.leases[lease_id]
        require(lease.state is LeaseState.ACTIVE, f"the lease failed: {lease.reason}")
        return lease_id

    def release(self, lease_id: str) -> None:
        """Release the lease, and require that the engine then removes everything by itself."""
        for node in self.state.nodes.values():
            if node.state is NodeState.IN_USE and node.instance_id in self._harness.cleanup.unseen:
                self._harness.listed(node.instance_id)
        self._do(lambda state: leases.release(state, lease_id))
        policy = self._harness.policy
        self.run_until(
            lambda: not self.state.nodes and not self._harness.cleanup.leftovers(),
            policy.delete_timeout + policy.listing_lag,
            "what the lease had was not all removed",
        )

    def list_now(self) -> None:
        """Ask for a listing now, instead of waiting for the next periodic one."""
        self._do(lambda state: admin.ask_for_listing(state, self._harness.provider))

    def run_until(self, done: Callable[[], object], seconds: float, failure: str) -> None:
        clock = self._harness.clock
        deadline = clock.monotonic() + seconds
        while self._calls or not done():
            if clock.monotonic() > deadline:
                events = "; ".join(f"{event.kind}: {event.message}" for event in self._events[-4:])
                raise Breach(f"{failure} within {format_duration(seconds)} (last events: {events})")
            if self._calls:
                self._make(self._calls.popleft())
            else:
                wake = min(self.state.timers.next_due(), deadline)
                clock.sleep(max(wake - clock.monotonic(), 0) + 0.001)
                self._do(lambda _: None)

    def _start(self) -> None:
        self._calls.clear()
        self._coordinator = Coordinator(self._harness.config, self._store, self._harness.factory)
        self._do(lambda _: None)

    def _make(self, call: AnyCall) -> None:
        adapter, cleanup = self._coordinator.adapters[call.provider], self._harness.cleanup
        if isinstance(call, Launch):
            self._harness.require_budget()
        for instance in call.observed.instances if isinstance(call, Remove) else ():
            cleanup.note_delete(instance.id)
        try:
            result = within(
                self._harness.policy.call_timeout + SLACK, partial(adapter.perform, call)
            )
        except Hung as error:
            raise Breach(f"a call ({type(call).__name__}) ran past its deadline: {error}") from None
        if isinstance(call, Launch) and not isinstance(result, Exception):
            self.launches += 1
            self._harness.note_launch(getattr(result, "id", result))
            if self.launches == 1 and self.first_launch_result is not None:
                result = self.first_launch_result
        if isinstance(result, Observation):
            for seen in result.ours.values():
                for instance in seen.instances:
                    cleanup.unseen.pop(instance.id, None)
            # A launch in a zone that is known to be full would count as a second instance.
            result.zones = self._harness.zones_for(self._harness.label).with_room() or result.zones
        if result is CRASH:
            self._coordinator.close()
            self._start()
        else:
            self._do(lambda _: self._coordinator.report(call, result))

    def _do(self, change: Callable[[State], T]) -> T:
        results: list[Any] = []
        batch = self._coordinator.run_batch(lambda state: results.append(change(state)))
        self._calls += batch.calls
        self._events += batch.events
        result: T = results[0]
        return result
