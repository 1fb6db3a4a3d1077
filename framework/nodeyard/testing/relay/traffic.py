"""Records a driver's requests, and decides which of them to break or edit."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from nodeyard.testing.relay.exchanges import READ_BYTES, Exchange, Fault

# A driver that retries must not get past a fault at once, or its error handling goes untested.
_MOST_REPEATS = 10
# Each repeat that reaches the cloud may make a machine, and two are enough to show that.
_MOST_DELIVERED = 2
_REQUEST_LINE = re.compile(rb"([A-Z]+) (\S+) HTTP/1\.[01]\r\n")


@dataclass(frozen=True, slots=True)
class Step:
    """One of the requests that a call makes: the `number`th with this name."""

    name: str
    number: int
    writes: bool = field(compare=False)

    def __str__(self) -> str:
        return self.name if self.number == 1 else f"{self.name} number {self.number}"


@dataclass(frozen=True, slots=True)
class Break:
    step: Step
    fault: Fault
    delivers: bool
    """Whether the cloud gets the request nevertheless."""

    def __str__(self) -> str:
        return f"{self.step} {self.fault.value}"


@dataclass(kw_only=True)
class Watch:
    """The requests of one call, and what to do to them."""

    planned: Break | None = None
    on_break: Callable[[], None] = lambda: None
    edit_request: Callable[[Exchange], None] = lambda _: None
    edit_reply: Callable[[Exchange], bytes] | None = None
    """Returns the body to give the driver in place of the cloud's."""
    exchanges: list[Exchange] = field(default_factory=list)
    unfinished: Exchange | None = None
    """A request whose body the driver is still giving to `http.client`."""

    @property
    def broken(self) -> list[Exchange]:
        return [each for each in self.exchanges if each.fault]

    def admit(self, exchange: Exchange) -> None:
        number = 1 + sum(each.name == exchange.name for each in self.exchanges)
        self.exchanges.append(exchange)
        self.edit_request(exchange)
        if self.planned and self.planned.step.name == exchange.name:
            self._break(exchange, number, self.planned)
            self._honour_client_token(exchange)

    def _honour_client_token(self, exchange: Exchange) -> None:
        """AWS carries out a repeat with the same ClientToken only once. Its stand-ins may not."""
        if {"Action", "ClientToken"} <= (sent := exchange.sent).keys():
            done = (each for each in self.exchanges if each.status == 200 and each.sent == sent)
            exchange.repeats = next(done, None)
            exchange.delivered &= exchange.repeats is None

    def _break(self, exchange: Exchange, number: int, planned: Break) -> None:
        # After a lost reply, a repeat gets the cloud's answer, such as "that name is taken".
        once = planned.fault is Fault.HANG or (
            planned.fault is Fault.LOSE_REPLY and planned.step.writes
        )
        repeat = number - planned.step.number
        if 0 <= repeat < (1 if once else _MOST_REPEATS):
            exchange.fault = planned.fault
            exchange.delivered = planned.delivers and repeat < _MOST_DELIVERED
            if not repeat:
                self.on_break()


class Traffic:
    def __init__(self) -> None:
        self.writes: list[Exchange] = []
        """Each request that came through a relay and may have changed something, in order."""
        self.harmless: set[str] = set()
        """The names of requests that listings make. Even a POST among them creates no machine."""
        self.trouble: str | None = None
        """Why a relay last failed to reach the cloud, if one has."""
        self.current: Watch | None = None
        self._lock = threading.Lock()

    @contextmanager
    def watching(self, watch: Watch) -> Iterator[Watch]:
        self.current = watch
        try:
            yield watch
        finally:
            self.current = None

    def admit(self, exchange: Exchange) -> None:
        """Record a request before it is sent on, and mark it if it is to be broken."""
        with self._lock:
            if watch := self.current:
                watch.admit(exchange)
            if exchange.origin and len(exchange.body) <= READ_BYTES and self.is_write(exchange):
                self.writes.append(exchange)

    def is_write(self, exchange: Exchange) -> bool:
        return exchange.name not in self.harmless and exchange.may_write

    def accepted_writes(self, exchanges: Iterable[Exchange]) -> list[Exchange]:
        return [each for each in exchanges if each.is_accepted and self.is_write(each)]

    def steps(self, exchanges: Iterable[Exchange]) -> list[Step]:
        """Return the requests to break, writes first. Of many alike, the first two and the last."""
        counts = Counter[str]()
        steps = []
        for each in exchanges:
            counts[each.name] += 1
            steps.append(Step(each.name, counts[each.name], self.is_write(each)))
        chosen = (step for step in steps if step.number in (1, 2, counts[step.name]))
        return sorted(chosen, key=lambda step: not step.writes)

    def tap(self, data: object) -> None:
        """Take what a driver gives to `http.client`. With no relay, it is all that the kit sees.

        The only fault that can be injected here is a refusal.
        """
        if (watch := self.current) is None or not isinstance(data, bytes):
            return
        if line := _REQUEST_LINE.match(data):
            head, _, data = data.partition(b"\r\n\r\n")
            lines = (each.partition(": ") for each in head.decode("latin-1").split("\r\n")[1:])
            headers = [(name, value) for name, _, value in lines]
            watch.unfinished = Exchange(line[1].decode(), line[2].decode("latin-1"), headers)
        if (exchange := watch.unfinished) is None:
            return
        exchange.body += data
        if len(exchange.body) < int(exchange.header("content-length") or 0):
            return
        watch.unfinished = None
        exchange.ended.set()
        self.admit(exchange)
        if exchange.fault:
            raise ConnectionAbortedError("the conformance kit refused the request")
