"""The helpers for HTTP APIs, and for images by pattern."""

import pytest

from nodeyard import sdk


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        (" 12 ", 12),
        ("Thu, 01 Jan 1970 00:02:00 GMT", 20),
        ("Thu Jan  1 00:02:00 1970", 20),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("-5", None),
        ("soon", None),
        (None, None),
    ],
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert sdk.retry_after(header, now=100) == seconds


@pytest.mark.parametrize("status", [302, 408, 409, 500, 502, 503, 504])
def test_a_status_that_leaves_the_outcome_open_is_no_refusal(status):
    assert type(sdk.http_error(status, "")) is sdk.DriverError


def test_other_statuses_are_typed():
    kinds = [sdk.http_error(status, "").kind for status in (400, 401, 403, 404, 429)]
    assert kinds == ["rejected", "auth-failed", "rejected", "not-found", "rate-limited"]
    assert sdk.http_error(429, "", retry_after=3).retry_after == 3


@pytest.mark.parametrize("body", [b"<html>", b"[1]", b"\xff", "[" * 100_000])
def test_anything_but_a_json_object_is_empty(body):
    assert sdk.json_object(body) == {}


def test_the_newest_matching_image_is_chosen():
    images = [
        ("a", "os [lts] 9", 3),
        ("b", "os [lts] 10", 2),
        ("c", "other", 9),
        ("d", "os l 1", 9),
    ]
    assert sdk.newest_image("os [lts] *", images) == "a"
    with pytest.raises(sdk.Rejected, match="no image matches"):
        sdk.newest_image("OS*", images)
