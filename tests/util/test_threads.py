import time

from nodeyard.util.threads import yielding


def test_a_long_loop_gets_every_item_and_lets_other_threads_run(monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    assert list(yielding(range(120))) == list(range(120))
    assert pauses == [0, 0]
