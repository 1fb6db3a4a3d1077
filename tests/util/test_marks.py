import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeyard.util.marks import MarkedStream

lookalikes = st.lists(st.sampled_from([b"\x01", b"\x01tok", b"\x01token", b"\n", b"a"])).map(
    b"".join
)


@given(texts=st.lists(lookalikes, min_size=1), cuts=st.lists(st.integers(0, 150)))
def test_output_and_marks_are_told_apart_however_they_are_cut_up(texts, cuts):
    whole, stream = b"\x01token data 1\n".join(texts), MarkedStream("token")
    edges, found = [0, *sorted(cuts), len(whole) + 150], [b""]
    for part in (p for a, b in itertools.pairwise(edges) for p in stream.feed(whole[a:b])):
        if isinstance(part, str):
            assert part == "data 1"
            found.append(b"")
        else:
            found[-1] += part
    found[-1] += stream.flush()
    assert found == texts


def test_a_mark_that_never_ends_is_refused():
    with pytest.raises(ValueError, match="too long"):
        list(MarkedStream("token").feed(b"\x01token " + b"x" * 5000))
