from concurrent.futures import ThreadPoolExecutor

import pytest

from nodeyard.sdk import RateLimited, RateLimiter
from nodeyard.testing import VirtualClock


def times_of(limiter, clock, calls):
    start, times = clock.monotonic(), []
    for _ in range(calls):
        limiter.acquire()
        times.append(clock.monotonic() - start)
    return times


def test_calls_are_spaced_after_a_burst_and_quiet_time_saves_up_no_more():
    clock = VirtualClock()
    limiter = RateLimiter(2, burst=2, clock=clock)
    assert times_of(limiter, clock, 4) == [0, 0, 0.5, 1]
    clock.advance(100)
    assert times_of(limiter, clock, 4) == [0, 0, 0.5, 1]


def test_threads_each_get_a_turn_of_their_own():
    clock, waits = VirtualClock(), []
    clock.sleep = waits.append
    limiter = RateLimiter(1, clock=clock)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: limiter.acquire(), range(1000)))
    assert sorted(waits) == list(range(1, 1000))


def test_a_turn_that_is_too_far_off_is_refused_and_not_used_up():
    clock = VirtualClock()
    limiter = RateLimiter(0.1, clock=clock)
    limiter.acquire()
    with pytest.raises(RateLimited):
        limiter.acquire(timeout=9)
    assert times_of(limiter, clock, 1) == [10]


def test_a_pause_refuses_calls_and_a_shorter_one_does_not_end_it():
    clock = VirtualClock()
    limiter = RateLimiter(None, clock=clock)
    limiter.pause(120)
    limiter.pause(1)
    clock.advance(100)
    with pytest.raises(RateLimited) as refusal:
        limiter.acquire()
    assert refusal.value.retry_after == 20
    clock.advance(20)
    assert times_of(limiter, clock, 3) == [0, 0, 0]


def test_a_pause_also_stops_a_call_that_was_waiting_its_turn():
    clock = VirtualClock()
    limiter = RateLimiter(1, clock=clock)
    limiter.acquire()
    clock.sleep = lambda seconds: limiter.pause(60)
    with pytest.raises(RateLimited):
        limiter.acquire()
