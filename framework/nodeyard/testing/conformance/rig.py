"""The real engine on the bench's provider, run one call at a time so that it can be interrupted."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

from nodeyard.engine import leases, operators
from nodeyard.engine.calls import Call, Launch, Observation
from nodeyard.engine.errors import Refused
from nodeyard.engine.state import State
from nodeyard.model import codec
from nodeyard.model.records import Event, Installation, Lease, LeaseState, NodeState, Request
from nodeyard.runtime.coordinator import Coordinator
from nodeyard.runtime.workers import Hung, within
from nodeyard.store.memory import MemoryStore
from nodeyard.testing.conformance.bench import Bench
from nodeyard.testing.conformance.calling import SLACK
from nodeyard.testing.conformance.verdicts import Breach, require
from nodeyard.units import format_duration

T = TypeVar("T")

CRASH = object()
"""In place of a call's result: the server dies before it hears of it."""


class Rig:
    def __init__(self, bench: Bench) -> None:
        self.launches = 0
        self.spoil_first_launch: object | None = None
        """What the engine gets in place of the first launch's result."""
        self._bench = bench
        self._events: list[Event] = []
        self._calls: deque[Call] = deque()
        self._store = MemoryStore()
        installation = Installation(id=bench.installation)
        self._store.commit({codec.key_of(installation): codec.encode(installation)})
        bench.proven_clean = False
        self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if any(exception):
            self._bench.note_launch(None)
        self._coordinator.close()

    @property
    def state(self) -> State:
        return self._coordinator.state

    def lease(self) -> str:
        """Lease one node, and return the lease's id once it is active."""
        request, policy = Request(nodes={self._bench.label: 1}, ttl=86_400.0), self._bench.policy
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
            if node.state is NodeState.IN_USE and node.instance_id in self._bench.unseen:
                self._bench.listed(node.instance_id)
        self._do(lambda state: leases.release(state, lease_id))
        policy = self._bench.policy
        self.run_until(
            lambda: not self.state.nodes and not self._bench.leftovers(),
            policy.delete_timeout + policy.listing_lag,
            "what the lease had was not all removed",
        )

    def list_now(self) -> None:
        """Spare the wait for the next idle listing."""
        self._do(lambda state: operators.ask_for_listing(state, self._bench.provider))

    def run_until(self, done: Callable[[], object], seconds: float, failure: str) -> None:
        clock = self._bench.clock
        deadline = clock.monotonic() + seconds
        while self._calls or not done():
            if clock.monotonic() > deadline:
                story = "; ".join(f"{event.kind}: {event.message}" for event in self._events[-4:])
                raise Breach(f"{failure} within {format_duration(seconds)} (last events: {story})")
            if self._calls:
                self._make(self._calls.popleft())
            else:
                wake = min(self.state.timers.next_due(), deadline)
                clock.sleep(max(wake - clock.monotonic(), 0) + 0.001)
                self._do(lambda _: None)

    def _start(self) -> None:
        self._calls.clear()
        self._coordinator = Coordinator(self._bench.config, self._store, self._bench.assembler)
        self._do(lambda _: None)

    def _make(self, call: Call) -> None:
        backend = self._coordinator.backends[call.provider]
        try:
            result = within(self._bench.policy.call_timeout + SLACK, partial(backend.perform, call))
        except Hung as error:
            raise Breach(f"a call ({type(call).__name__}) ran past its deadline: {error}") from None
        if isinstance(call, Launch) and not isinstance(result, Exception):
            self.launches += 1
            self._bench.note_launch(getattr(result, "id", result))
            if self.launches == 1 and self.spoil_first_launch is not None:
                result = self.spoil_first_launch
        if isinstance(result, Observation):
            self._bench.unseen -= {
                each.id for seen in result.ours.values() for each in seen.instances
            }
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
