import asyncio
import time

import pytest

from nodeyard.runtime.allowance import Allowance, Meter
from nodeyard.testing import VirtualClock
from nodeyard.util.fair_part import Holdings


def test_a_burst_passes_at_once_and_then_the_rate_holds():
    clock = VirtualClock()
    allowance = Allowance(100, clock.monotonic)
    allowance.charge(999)
    assert allowance.wait() == 0
    allowance.charge(201)
    assert allowance.wait() == pytest.approx(2)
    clock.advance(3600)
    allowance.charge(1100)
    assert allowance.wait() == pytest.approx(1)


def test_a_request_pays_for_its_own_steps_and_not_for_those_of_other_tasks(monkeypatch):
    cpu, allowance = [0.0], Allowance(1, lambda: 0.0)
    monkeypatch.setattr(time, "thread_time", lambda: cpu[0])

    async def spend(*amounts):
        for amount in amounts:
            cpu[0] += amount
            await asyncio.sleep(0)
        return "done"

    async def metered():
        return await Meter(allowance).run(spend(0.02, 0.03))

    async def main():
        return await asyncio.gather(metered(), spend(5, 5))

    assert asyncio.run(main()) == ["done", "done"]
    assert allowance.wait() == pytest.approx(49 - 10)


def test_each_holder_leaves_room_for_the_next():
    holdings = Holdings()
    for holder in "abc":
        while not holdings.is_past_fair_part(holder, 64, more=1):
            holdings.change(holder, 1)
    assert [holdings[holder] for holder in "abc"] == [32, 16, 8]
