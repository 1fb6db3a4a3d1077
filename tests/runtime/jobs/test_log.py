import random
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeyard.runtime.jobs.log import Log, Piece, pack, unpack
from nodeyard.sdk import Stream
from nodeyard.util import limits

OUT, ERR = Stream.STDOUT, Stream.STDERR
START = dict.fromkeys(Stream, 0)


def each_byte(pieces):
    return [(stream, at + n, byte) for stream, at, data in pieces for n, byte in enumerate(data)]


@given(
    writes=st.lists(st.tuples(st.sampled_from(Stream), st.binary(max_size=80), st.integers(0, 50))),
    after=st.fixed_dictionaries(dict.fromkeys(Stream, st.integers(0, 100))),
)
def test_it_keeps_the_last_bytes_once_and_in_order_although_output_is_repeated(writes, after):
    with pytest.MonkeyPatch.context() as patch, closing(Log()) as log:
        patch.setattr(limits, "LOG_BYTES", 64)
        streams, history = dict.fromkeys(Stream, b""), []
        for stream, data, repeated in writes:
            start = max(len(streams[stream]) - repeated, 0)
            history += each_byte([(stream, len(streams[stream]), data)])
            streams[stream] += data
            log.append(stream, start, streams[stream][start:])
        expected = [each for each in history[-64:] if each[1] >= after[each[0]]]
        assert each_byte(log.pieces(after)) == expected
        assert each_byte(unpack(pack(log.pieces(START)), after)) == expected


def test_output_after_a_gap_never_follows_older_output_as_if_it_were_next():
    with closing(Log()) as log:
        log.append(OUT, 0, b"first")
        log.append(OUT, 100, b"later")
        assert log.pieces(START) == [Piece(OUT, 100, b"later")]


def test_a_stream_that_is_dropped_whole_leaves_a_gap():
    with closing(Log()) as log:
        log.append(ERR, 0, b"early")
        log.append(OUT, 0, bytes(limits.LOG_BYTES))
        assert log.pieces(START)[0] == Piece(ERR, 5, b"")
        assert log.pieces({OUT: limits.LOG_BYTES, ERR: 5}) == []


def test_a_log_that_does_not_compress_is_stored_without_its_beginning():
    data = random.Random(1).randbytes(limits.LOG_BYTES)
    packed = pack([Piece(ERR, 0, b"early"), Piece(OUT, 7, data)])
    gap, (stream, offset, kept) = unpack(packed, START)
    assert gap == Piece(ERR, 5, b"")
    assert 0.9 * limits.STORED_LOG_BYTES < len(packed) <= limits.STORED_LOG_BYTES
    assert (stream, kept) == (OUT, data[offset - 7 :])
