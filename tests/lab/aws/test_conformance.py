"""The conformance kit with its relay, against moto as a stand-in for AWS."""

import pytest


@pytest.mark.timeout(900)
def test_the_driver_passes_the_kit_with_the_relay(aws, yard, guest):
    aws.quotas = {"L-1216C47A": 64, "L-34B43A08": 64}
    check = ("driver", "check", "ec2", "--intercept", "endpoint", "--instances", 2)
    report = yard.cli(*check, timeout=800).stdout
    for call in ("listing", "launch", "delete"):
        assert f"ok    Faults: a broken {call}" in report
