"""The input that `run --retries` sends again."""

import pytest

from nodeyard.cli.kept_input import KeptInput
from nodeyard.util import limits


def test_a_second_job_gets_all_of_the_input_and_the_first_reads_no_more():
    replay = KeptInput(iter([b"a", b"b", b"c"]))
    first = iter(replay)
    assert next(first) == b"a"
    assert replay.rewind()
    assert list(first) == []
    assert list(replay) == [b"a", b"b", b"c"]


def test_input_past_the_limit_is_passed_on_but_cannot_be_sent_again(monkeypatch):
    monkeypatch.setattr(limits, "REPLAYED_INPUT_BYTES", 2)
    replay = KeptInput(iter([b"a", b"b", b"c", b"d"]))
    assert b"".join(replay) == b"abcd"
    assert not replay.rewind()


def test_a_broken_input_never_looks_complete():
    def source():
        yield b"a"
        raise OSError("broken")

    replay = KeptInput(source())
    for _ in range(2):
        with pytest.raises(OSError, match="broken"):
            list(replay)
        replay.rewind()
