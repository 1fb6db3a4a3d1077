"""Limits each tenant's rate of requests and its open requests, and ends abandoned ones."""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from starlette.datastructures import QueryParams
from starlette.types import Scope

from nodeyard.api.http.protocol import DISCONNECTED, ON_DISCONNECT
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.runtime.allowance import Allowance, Meter, meter
from nodeyard.runtime.logs import log
from nodeyard.runtime.loop import EngineLoop
from nodeyard.services.leases import is_vital
from nodeyard.util import limits
from nodeyard.util.fair_part import Holdings, past_fair_part

_LONGEST_DELAY = 1.0
# A client that ignores a refusal and asks again at once would otherwise keep the server busy.
_REFUSALS_A_SECOND = 200
_LONG_WORK = {"POST": "/v1/stacks", "GET": "/v1/usage"}
_LEASE_PATH = re.compile(r"/v1/leases/([^/]+)(/renew)?")


class RequestLimits:
    def __init__(self, engine: EngineLoop) -> None:
        self._engine = engine
        self._open = Holdings()
        self._refusing = Holdings()
        self._exempt = Holdings()
        """The paths of the releases and renewals under way. Their duplicates are not exempt."""
        self._logged_at: dict[str, float] = {}
        self._allowances: dict[str, Allowance] = {}

    async def serve(
        self, scope: Scope, caller: Caller, respond: Callable[[], Awaitable[None]]
    ) -> None:
        """Call `respond` when the caller's limits allow it, or raise Refused."""
        account, path = caller.account, scope["path"]
        is_exempt = not self._exempt[path] and self._keeps_or_frees_nodes(scope, caller)
        if not is_exempt and self._open.is_past_fair_part(account, limits.OPEN_REQUESTS, more=1):
            message = past_fair_part(caller.account_name, self._open[account], "open requests")
            raise Refused("too-many-requests", message)
        with self._exempt.holding(path) if is_exempt else self._open.holding(account):
            if caller.is_admin:
                await _while_wanted(scope, respond)
                return
            allowance = self._allowance_of(caller)
            if not is_exempt:
                await self._admit(caller, allowance)
            if scope["type"] != "http":  # a command's connection counts once, however long it is
                await respond()
                return
            meter.set(own := Meter(allowance))
            await own.run(_while_wanted(scope, respond))

    async def _admit(self, caller: Caller, allowance: Allowance) -> None:
        if (wait := allowance.wait()) and not self._is_logged(caller.account):
            message = "%s is over its request-rate of %g/s, so its requests are delayed or refused"
            log.warning(message, caller.account_name, allowance.rate)
        if wait <= _LONGEST_DELAY:
            await allowance.take()
            return
        with self._refusing.holding(caller.account):
            await asyncio.sleep(min(self._refusing[caller.account] / _REFUSALS_A_SECOND, 20))
        limit = f"the `request-rate` of {caller.account_name} is {allowance.rate:g}/s"
        raise Refused("too-many-requests", f"there are too many requests: {limit}; try again later")

    def _is_logged(self, account: str) -> bool:
        """Say whether the log has had a line about this account within a minute, or note one."""
        now = self._engine.coordinator.clock.monotonic()
        if now < self._logged_at.get(account, -math.inf) + 60:
            return True
        self._logged_at[account] = now
        return False

    def _allowance_of(self, caller: Caller) -> Allowance:
        rate = self._engine.state.policy.tenant(caller.account).request_rate
        allowance = self._allowances.get(caller.account)
        if allowance is None or allowance.rate != rate:
            clock = self._engine.coordinator.clock
            allowance = self._allowances[caller.account] = Allowance(rate, clock.monotonic)
        return allowance

    def _keeps_or_frees_nodes(self, scope: Scope, caller: Caller) -> bool:
        """Say whether this is a release, or a renewal that is due. No limit delays those."""
        path, method = _LEASE_PATH.fullmatch(scope["path"]), scope.get("method")
        if not path or method != ("POST" if path[2] else "DELETE"):
            return False
        return is_vital(self._engine, caller, path[1], is_renewal=bool(path[2]))


async def _while_wanted(scope: Scope, respond: Callable[[], Awaitable[None]]) -> None:
    """End a wait or a long piece of work if its client leaves. A change under way still happens."""
    waits = scope["type"] == "http" and "wait" in QueryParams(scope["query_string"])
    long_work = _LONG_WORK.get(scope.get("method", ""))
    if not (waits or (long_work and scope["path"].startswith(long_work))):
        await respond()
        return
    with suppress(TimeoutError):
        async with asyncio.timeout(None) as timeout:
            scope[ON_DISCONNECT] = partial(timeout.reschedule, 0)
            try:
                if scope.get(DISCONNECTED):
                    timeout.reschedule(0)
                await respond()
            finally:
                del scope[ON_DISCONNECT]
