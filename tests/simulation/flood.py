"""A tenant that floods the server, beside one that asks for a node now and then."""

from nodeyard.engine.leases import leases
from nodeyard.engine.state.errors import Refused
from nodeyard.model.records import Request

NOISY, QUIET = "noisy", "quiet"
ENDED_LEASES, EVENTS_KEPT = 60, 600
"""The bounds in the simulator, which are small so that a flood reaches them."""

_WISHES = [{"small": n} for n in (1, 1, 1, 2, 3, 4)] + [{"large": 1}, {"small": 2, "large": 1}]


class Flood:
    def __init__(self, server, actions):
        self.server, self.actions, self.random = server, actions, server.world.flood_random

    def act(self):
        choices = [self.queue_many, self.make_and_cancel, self.ask_quietly, lambda: None]
        self.random.choices(choices, [1, 1, 4, 6])[0]()

    def queue_many(self):
        self._send([self._request() for _ in range(10)], cancel=False)

    def make_and_cancel(self):
        self._send([self._request() for _ in range(40)], cancel=True)

    def ask_quietly(self):
        request = Request(nodes={"small": 1}, ttl=30, queue_timeout=400)
        self.actions.order("lease", [QUIET], leases.create, QUIET, request, None)

    def _request(self):
        terms = {"ttl": 30, "queue_timeout": self.random.choice([60, 400])}
        return Request(nodes=self.random.choice(_WISHES), **terms)

    def _send(self, requests, cancel):
        def send(state):
            for request in requests:
                try:
                    lease = leases.create(state, NOISY, request, None, restricted=True)
                except Refused:
                    continue
                if cancel:
                    self.actions.witness.released.add(lease.id)
                    leases.release(state, lease.id)

        self.actions.order("flood", [len(requests), "cancelled" * cancel], send)
