"""`nodeyard run`, with moto as a stand-in for AWS and an sshd as a stand-in for the guest."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.aws import ec2_error
from tests.support.processes import PATIENCE, eventually
from tests.support.sshd import make_key

# The first run waits until its flag is removed. A later one prints its input.
TWICE = 'if mkdir "$0"; then cat; echo started; while [ -d "$0" ]; do sleep 0.1; done; else cat; fi'


def test_a_job_runs_on_demand_when_there_is_no_spot_capacity(aws, yard, guest):
    full = ec2_error(500, "InsufficientInstanceCapacity")
    aws.refuse = lambda _, given: full if "InstanceMarketOptions.MarketType" in given else None
    assert (
        yard.cli("run", "small", "--", "sh", "-c", "echo hello; exit 3", status=3).stdout
        == "hello\n"
    )
    tried = [
        (sent.get("InstanceMarketOptions.MarketType"), sent["NetworkInterface.1.SubnetId"])
        for sent in aws.sent("RunInstances")
    ]
    assert tried == [("spot", aws.subnets[0]), ("spot", aws.subnets[1]), (None, aws.subnets[0])]
    assert aws.instances() == []


def test_a_node_shows_its_variant_price_and_pinned_key_and_another_key_is_refused(aws, yard, guest):
    aws.quotas = {"L-34B43A08": 0}
    (node,) = yard.start().client.acquire("small").nodes
    assert (node.variant, node.price) == ("m5.large/on-demand", 0.096)
    assert node.connection.host_keys == [guest.host_key.removesuffix(" test")]
    assert "m5.large/on-demand  0.096/h" in yard.cli("node", "list").stdout
    aws.host_keys = [make_key(yard.directory / "another")]
    yard.client.create_lease("small")
    eventually(lambda: any("host key" in each.reason.lower() for each in yard.client.nodes()))
    assert [each.state for each in yard.client.nodes()] == ["in-use", "launching"]


@pytest.mark.parametrize("has_server", [False, True], ids=["direct", "durable"])
def test_a_job_whose_node_is_taken_back_runs_again_with_its_input(aws, yard, guest, has_server):
    if has_server:
        yard.start()
    flag = yard.directory / "flag"
    # A short ttl brings renewals sooner, which the test waits for. It must still outlast a stall.
    run = yard.spawn("run", "small", "--retries", 1, "--ttl", "18s", "--", "sh", "-c", TWICE, flag)
    try:
        run.stdin.write(b"input\n")
        run.stdin.close()
        assert [run.stdout.readline() for _ in range(2)] == [b"input\n", b"started\n"]
        (first,) = aws.instances()
        aws.marked = [first.id]
        assert any(b"will take it back at 2030-01-01T00:02" in line for line in run.stderr)
        aws.take_back(first.id)
        if not has_server:
            cut_connections(guest)
        assert run.wait(PATIENCE) == 0
    finally:
        flag.rmdir()
    assert run.stdout.read() == b"input\n"
    assert b"its provider took it back" in run.stderr.read()
    assert len(aws.sent("RunInstances")) == 2
    eventually(lambda: not aws.instances())


def test_a_job_that_is_lost_in_any_other_way_is_not_run_again(aws, yard, guest):
    flag = yard.directory / "flag"
    run = yard.spawn("run", "small", "--retries", 1, "--", "sh", "-c", TWICE, flag)
    try:
        run.stdin.close()
        assert run.stdout.readline() == b"started\n"
        aws.ec2.terminate_instances(InstanceIds=[aws.instances()[0].id])
        cut_connections(guest)
        assert run.wait(PATIENCE) == 125
    finally:
        flag.rmdir()
    assert len(aws.sent("RunInstances")) == 1


def cut_connections(sshd):
    listener = sshd._process.pid
    for child in Path(f"/proc/{listener}/task/{listener}/children").read_text().split():
        with suppress(ProcessLookupError):  # the server may have closed it first
            os.kill(int(child), signal.SIGKILL)
