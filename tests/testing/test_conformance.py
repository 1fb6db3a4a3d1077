"""The kit passes good drivers, and catches bad ones with a message that says what to mend."""

import json
import threading
from pathlib import Path

import pytest

from nodeyard.sdk import Command
from nodeyard.testing import DriverConformance, VirtualClock, configs
from nodeyard.testing.conformance import capabilities, hosts, single_calls
from nodeyard.testing.conformance.bench import Bench
from nodeyard.testing.conformance.running import run_all, run_case
from nodeyard_fake import FakeDriver
from nodeyard_local.driver import LocalDriver
from tests.support.simulation import driver_with, provider
from tests.testing.broken_drivers import BROKEN, BROKEN_ON_HOSTS

SLOW_CLOUD = provider(
    {"small": {"ports": 1, "address": True}},
    {
        "boot_time": "40s",
        "delete_time": "20s",
        "listing_lag": "15s",
        "quota": {"cores": 5},
        "segment_size": "1KiB",
        "zones": {"a": {}, "b": {}},
    },
)
FEWER_LOOKS = {"poll-interval": "10s"}
HOST_CASES = [case.__name__ for case in hosts.CASES if case is not hosts.group_is_shared]
NO_LOGIN = ["credential_expires", "commands_run", "commands_take_signals", "keys_are_granted"]


def cloud_with_hosts(inventory=True):
    host = {"zone": "a", "capacity": {"cores": 3, "memory": "8GiB"}, "usage": {"cores": 1}}
    options = {"hosts": dict.fromkeys(["h1", "h2", "h3"], host), "inventory": inventory}
    label = {"ports": 1, "requests": {"cpumem": {"bind": False}}}
    options |= {"migration_time": "30s"}
    return provider({"small": label}, SLOW_CLOUD["options"] | options) | FEWER_LOOKS


def config_with(section):
    return {"providers": {"p": section}}


class TestFake(DriverConformance):
    config = config_with(provider(poll_interval="0.02s"))


class TestLocal(DriverConformance):
    config = "local.yaml"


@pytest.fixture
def bench_for(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def make(driver, section=SLOW_CLOUD, clock=VirtualClock):
        config = configs.load(config_with(section), tmp_path, {section["driver"]: driver})
        return Bench(config, "p", clock=clock and clock())

    return make


def check(bench):
    """Run every case beside other people's things, which must come through untouched."""
    cloud = bench.driver.cloud
    rival = {"nodeyard-installation": "real", "nodeyard-provider": "p", "nodeyard-node": "n-a-1"}
    strangers = [cloud.plant("server", cost={"cores": 1}), cloud.plant("port", rival)]
    strangers.append(host := cloud.plant("host", name="theirs"))
    strangers.append(cloud.plant("workload", parent=host.id))
    with bench:
        results = {result.name: result for result in run_all(bench)}
    bench.clock.advance(60)  # for deletes that the driver's listings could not show through
    assert cloud.things()[:4] == strangers
    return results, cloud.things()[4:]


def not_passed(results):
    return {name: each.outcome for name, each in results.items() if each.outcome != "passed"}


def flickering(self):
    """A new server is missing from every other listing until the lag is over, as is allowed."""
    cloud = self.driver.cloud
    young = {each.id for each in cloud.things("server") if cloud.now() < each.running_at - 25}
    hidden = young if len(cloud.calls) % 2 else set()
    return [each for each in FakeDriver.launcher.list_instances(self) if each.id not in hidden]


@pytest.mark.parametrize("flickers", [False, True])
def test_a_slow_and_lagging_cloud_passes_and_nothing_is_left(bench_for, flickers):
    bench = bench_for(
        driver_with("launcher", list_instances=flickering) if flickers else FakeDriver
    )
    bench.driver.cloud.behave(listing_lag=0 if flickers else 15)
    results, left = check(bench)
    assert (not_passed(results), left) == (dict.fromkeys(NO_LOGIN + HOST_CASES, "skipped"), [])


@pytest.mark.parametrize(
    ("inventory", "skipped"), [(True, ["zones_are_heeded", "group_is_shared"]), (False, HOST_CASES)]
)
def test_a_cloud_with_hosts_passes_whoever_chooses_among_them(bench_for, inventory, skipped):
    results, left = check(bench_for(FakeDriver, cloud_with_hosts(inventory)))
    assert (not_passed(results), left) == (dict.fromkeys(NO_LOGIN + skipped, "skipped"), [])


@pytest.mark.parametrize("fault", BROKEN_ON_HOSTS)
def test_a_driver_that_is_wrong_about_hosts_is_caught_and_told_what_to_mend(bench_for, fault):
    driver, case, cure = BROKEN_ON_HOSTS[fault]
    with bench_for(driver, cloud_with_hosts(case in HOST_CASES)) as bench:
        result = run_case(bench, getattr(hosts, case))
    assert (result.outcome, bench.driver.cloud.things()) == ("failed", [])
    assert cure in result.detail


def test_a_neighbours_instance_is_left_alone_even_if_launch_returns_its_id(bench_for):
    def launch(self, spec):
        FakeDriver.launcher.launch(self, spec)
        return self.driver.cloud.plant("server", {"owner": "production"}).id

    results, left = check(bench_for(driver_with("launcher", launch=launch)))
    assert "return that very instance's id" in results["launched_is_listed"].detail
    assert [thing.tags for thing in left] == [{"owner": "production"}]
    assert f"launch returned {left[0].id}" in results["nothing_is_left"].detail


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_driver_is_caught_and_told_what_to_mend(bench_for, fault):
    driver, case, cure = BROKEN[fault]
    results, left = check(bench_for(driver, SLOW_CLOUD | FEWER_LOOKS))
    assert results[case].outcome == "failed"
    assert cure in results[case].detail
    # All that is provably the kit's is deleted, and it owns up to any instance that is not.
    assert bool(left) == (
        fault in ("never deletes", "leaves ports untagged", "drops tags", "lists from memory")
    )
    if any(thing.kind == "server" for thing in left):
        assert results["nothing_is_left"].outcome == "failed"


def test_nothing_more_is_launched_once_instances_cannot_be_told_apart(bench_for):
    bench = bench_for(BROKEN["drops tags"][0])
    results, _ = check(bench)
    assert (
        results["lost_reply"].detail
        == "it is not safe to go on: the case launched_is_listed failed"
    )
    assert sum(call.name == "create server" for call in bench.driver.cloud.calls) == 1


def test_a_driver_that_is_not_thread_safe_is_caught(bench_for):
    everyone = threading.Barrier(5)

    def launch(self, spec):
        self.last = FakeDriver.launcher.launch(self, spec)
        everyone.wait()
        return self.last

    with bench_for(driver_with("launcher", launch=launch), provider()) as bench:
        assert "guard shared state" in run_case(bench, single_calls.concurrent_calls).detail
    assert bench.driver.cloud.things() == []


def test_a_driver_that_lets_a_shell_read_the_arguments_is_caught(bench_for):
    def execute(self, instance, command):
        joined = Command(argv=("sh", "-c", " ".join(command.argv)), env=command.env)
        return LocalDriver.launcher.execute(self, instance, joined)

    driver = driver_with("launcher", LocalDriver, execute=execute)
    with bench_for(driver, {"driver": "local", "labels": {"small": {}}}, clock=None) as bench:
        assert "quote each for any shell" in run_case(bench, capabilities.commands_run).detail


def test_an_exception_is_reported_with_its_place_in_the_driver(bench_for):
    with bench_for(driver_with("launcher", list_instances=lambda self: {}["items"])) as bench:
        detail = run_case(bench, single_calls.listing_works).detail
    assert detail.startswith(f"list_instances raised KeyError: 'items' (at {Path(__file__)}:")


def test_the_command_prints_a_checklist_and_leaves_a_running_servers_nodes_alone(yard):
    client = yard.fake().start().client
    lease, before = client.acquire("small"), yard.instances()
    lines = yard.cli("driver", "check", "sandbox").stdout.splitlines()
    assert "ok    Every listing shows every instance." in lines
    assert "        the label small makes no side resources" in lines
    assert lines[-3:] == [
        "ok    Nothing that these cases made is left at the provider.",
        "",
        "26 passed, 0 failed, 14 skipped",
    ]
    assert (yard.instances(), client.get_lease(lease.id).state, client.status().alarms) == (
        before,
        "active",
        [],
    )


def test_the_command_fails_when_a_case_does_and_names_an_unknown_provider(yard):
    yard.fake(options={"faults": {"failed-listing": 1}})
    report = json.loads(yard.cli("driver", "check", "sandbox", "--json", status=1).stdout)
    assert (report["items"][0]["outcome"], report["passed"]) == ("failed", 0)
    assert "did you mean 'sandbox'?" in yard.cli("driver", "check", "sandbx", status=2).stderr


def test_a_provider_that_only_manages_gets_the_cases_that_need_no_label(bench_for):
    results, left = check(
        bench_for(FakeDriver, provider(labels=(), options={"segment_size": "1KiB"}))
    )
    outcomes = {name: each.outcome for name, each in results.items()}
    assert (outcomes["cluster_is_surveyed"], outcomes["lost_reply"]) == ("passed", "skipped")
    assert ("failed" in outcomes.values(), left) == (False, [])
