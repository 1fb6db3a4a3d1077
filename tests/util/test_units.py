import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeyard.util import units


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        *((units.parse_size, text, 2**30) for text in ("1GiB", "1Gi", "1 GiB", "1gib", "1024Mi")),
        (units.parse_size, "1\u00a0GiB", 2**30),
        (units.parse_size, "1.5GiB", 3 * 2**29),
        (units.parse_size, "40GB", 40 * 10**9),
        (units.parse_size, "2G", 2 * 10**9),
        (units.parse_size, 0, 0),
        (units.parse_duration, "1h30m", 5400),
        (units.parse_duration, "1 h 30 min", 5400),
        (units.parse_duration, "1.5 Hours", 5400),
        (units.parse_duration, "250ms", 0.25),
        (units.parse_duration, 0, 0),
        (units.parse_rate, "10/s", 10),
        (units.parse_rate, "30 per minute", 0.5),
    ],
)
def test_values_are_read_as_people_write_them(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (units.parse_size, 512, "512 needs a unit, such as 512MiB"),
        (units.parse_size, "512m", "ambiguous; write 512MiB"),
        (units.parse_size, "1,5GiB", "is not a size"),
        (units.parse_size, "-1GiB", "is not a size"),
        (units.parse_size, "1GiBs", "not a unit of size"),
        (units.parse_duration, "30", "30 needs a unit, such as 30s"),
        (units.parse_duration, "1h30", "30 needs a unit"),
        (units.parse_duration, "", "is not a duration"),
        (units.parse_duration, "1:30", "needs a unit"),
        (units.parse_duration, "2y", "not a unit of time"),
        (units.parse_duration, "367d", "limit of 366d"),
        (units.parse_rate, 10, "with a unit, such as 10/s"),
        (units.parse_rate, "0/s", "is not a rate"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(parse, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)


@given(st.integers(0, 3599))
def test_a_duration_below_an_hour_reads_back(seconds):
    assert units.parse_duration(units.format_duration(seconds)) == seconds


@given(st.integers(0, 2**55))
def test_a_size_reads_back_to_the_precision_shown(size):
    assert units.parse_size(units.format_size(size)) == pytest.approx(size, rel=0.006)
