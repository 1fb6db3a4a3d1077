"""A public cloud's ways: variants that sell out, machines taken back, and partial rate limits."""

from nodeyard.engine.leases import leases
from nodeyard.model.records import Request
from nodeyard.sdk import RateLimited
from tests.simulation.cloud import node_of


class Market:
    def __init__(self, server, witness, actions):
        self.server, self.witness, self.actions = server, witness, actions
        self.random = server.world.market_random
        self.cloud = server.clouds[self.random.choice(server.world.names)]

    def act(self):
        choices = [self.ask, self.reclaim, self.withdraw, self.restock, self.throttle, lambda: None]
        self.random.choices(choices, [5, 3, 0.5, 1, 1, 6])[0]()

    def ask(self):
        rng = self.random
        request = Request(
            nodes={"mixed": rng.choice([1, 1, 2, 3])},
            ttl=rng.choice([30, 120]),
            queue_timeout=rng.choice([60, 400]),
            same_provider=rng.random() < 0.8,
        )
        self.actions.order("lease", [request.nodes], leases.create, "default", request, None)

    def reclaim(self):
        if server := self.random.choice(self.witness.servers(self.cloud) or [None]):
            after = self.random.choice([0, 20, 120])
            self._log(f"{server.id} of {node_of(server)} is taken back in {after}s")
            self.cloud.reclaim(server.id, after)

    def withdraw(self):
        for notice in self.cloud.notices():
            if self.cloud.find(notice.parent):
                self._log(f"the notice for {notice.parent} is withdrawn")
                self.cloud.vanish(notice.id)

    def restock(self):
        stock = {name: self.random.choice([0, 1, 9]) for name in ("spot", "on-demand")}
        self._log(f"{self.cloud.name} has {stock} in stock")
        self.cloud.behave(stock=stock)

    def throttle(self):
        name = self.random.choice(["create server", "delete", "list server", "update"])
        self._log(f"on {self.cloud.name}, '{name}' alone is rate-limited")
        self.cloud.fail(name, RateLimited(retry_after=20, this_kind_only=True), times=2)

    def _log(self, text):
        self.server.log(f"FAULT: {text}")
