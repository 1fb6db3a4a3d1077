"""Mistakes in a label's schedule and `auto-ready`."""

import pytest

from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import load_config


def schedule(period, zone="UTC"):
    return f"schedule: {{time-zone: {zone}, periods: [{period}]}}"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (schedule("{min-ready: 1}", "Europe/Berln"), "did you mean 'Europe/Berlin'"),
        (schedule("{min-ready: 1}", "UTC+1"), "write one such as Europe/Berlin"),
        (schedule("{min-ready: 1}", "../../etc/passwd"), "is not a time zone"),
        (schedule(""), "periods: it must not be empty"),
        (schedule("{start: 9, min-ready: 1}"), "9 is not a time of day"),
        (schedule("{start: 09:00, end: 09:00, min-ready: 1}"), "start and end are the same"),
        (schedule("{days: workdays, min-ready: 1}"), "'workdays' is not a weekday"),
        (schedule("{days: mon}"), "the key 'min-ready' is missing"),
        ("auto-ready: true", "such as {target: 90%, max: 50}"),
        ("auto-ready: {target: 90%}", "the key 'max' is missing"),
        ("auto-ready: {target: 100%, max: 5}", "from 1% to 99.9%"),
        ("auto-ready: {target: 0.9, max: 5}", "is not a percentage"),
    ],
)
def test_a_mistake_is_named(tmp_path, keys, cause):
    (path := tmp_path / "c.yaml").write_text(f"labels:\n  small:\n    {keys}\n")
    with pytest.raises(ConfigError) as raised:
        load_config(path)
    assert cause in str(raised.value)
