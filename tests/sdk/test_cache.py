import threading

import pytest

from nodeyard.sdk import Cache
from nodeyard.testing import VirtualClock


class Source:
    """A cache whose loads give `answers` in turn, and whose refreshes wait in `background`."""

    def __init__(self, *answers):
        self.answers, self.background, self.clock = list(answers), [], VirtualClock()
        self.cache = Cache(self._load, max_age=60, clock=self.clock, spawn=self.background.append)

    def _load(self):
        answer = self.answers.pop(0)
        if isinstance(answer, Exception):
            raise answer
        return answer() if callable(answer) else answer


def test_an_old_value_is_served_at_once_while_one_refresh_runs():
    source = Source("old", "new")
    assert source.cache.get() == "old"
    source.clock.advance(59)
    assert (source.cache.get(), source.background) == ("old", [])
    source.clock.advance(1)
    assert [source.cache.get() for _ in range(3)] == ["old"] * 3
    (refresh,) = source.background
    refresh()
    assert source.cache.get() == "new"


def test_a_failed_refresh_keeps_the_value_and_is_tried_again_soon():
    source = Source(None, OSError("down"), "new")
    source.cache.get()
    for wait, value, error in ((60, None, "down"), (10, "new", "None")):
        source.clock.advance(wait)
        source.cache.get()
        source.background.pop()()
        assert (source.cache.get(), str(source.cache.error), source.background) == (
            value,
            error,
            [],
        )


def test_with_no_value_yet_a_failure_is_raised_and_not_remembered():
    source = Source(OSError("down"), "first")
    with pytest.raises(OSError, match="down"):
        source.cache.get()
    assert source.cache.get() == "first"


def test_after_invalidate_it_loads_first_but_still_falls_back():
    source = Source("a", "b", OSError())
    for expected in ("a", "b", "b"):
        assert source.cache.get() == expected
        source.cache.invalidate()


def test_a_refresh_from_before_an_invalidation_does_not_overwrite_what_came_after():
    def overtaken():
        source.cache.invalidate()
        assert source.cache.get() == "fresh"
        return "outdated"

    source = Source("old", overtaken, "fresh")
    source.cache.get()
    source.clock.advance(60)
    source.cache.get()
    source.background.pop()()
    assert (source.cache.get(), source.cache.error) == ("fresh", None)


def test_by_default_the_refresh_runs_on_another_thread():
    clock, entered, go_on = VirtualClock(), threading.Event(), threading.Event()
    answers = ["old"]

    def load():
        return answers.pop() if answers else entered.set() or go_on.wait()

    cache = Cache(load, max_age=1, clock=clock)
    cache.get()
    clock.advance(1)
    assert cache.get() == "old"
    assert entered.wait(60)
    assert cache.get() == "old"
    go_on.set()
