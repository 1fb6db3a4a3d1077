"""The kit passes good drivers, and catches bad ones with a message that says what to fix."""

import json
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from nodeyard.sdk import Command, DriverError, NoCapacity, State
from nodeyard.testing import DriverConformance, VirtualClock, configs
from nodeyard.testing.conformance import capabilities, commands, hosts, sequences, single_calls
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.runner import HTTP_CASES, run_all, run_case
from nodeyard_fake import FakeDriver
from nodeyard_local.driver import LocalDriver
from tests.support.simulation import driver_with, provider
from tests.testing.broken_drivers import BROKEN, BROKEN_ON_HOSTS

pytestmark = pytest.mark.slow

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
# The fake has no login and no HTTP, and these providers have one label.
NO_LOGIN = ["credential_expires", "other_labels_work"]
NO_LOGIN += [case.__name__ for case in (*commands.CASES, *HTTP_CASES)]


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
def harness_for(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def make(driver, section=SLOW_CLOUD, clock=VirtualClock):
        config = configs.load(config_with(section), tmp_path, {section["driver"]: driver})
        return Harness(config, "p", clock=clock and clock())

    return make


def check(harness):
    """Run every case beside other people's things, which must come through untouched."""
    cloud = harness.driver.cloud
    rival = {"nodeyard-installation": "real", "nodeyard-provider": "p", "nodeyard-node": "n-a-1"}
    strangers = [cloud.plant("server", cost={"cores": 1}), cloud.plant("port", rival)]
    strangers.append(host := cloud.plant("host", name="theirs"))
    strangers.append(cloud.plant("workload", parent=host.id))
    with harness:
        results = {result.name: result for result in run_all(harness)}
    harness.clock.advance(60)  # for deletes that the driver's listings could not show through
    assert cloud.things()[:4] == strangers
    return results, cloud.things()[4:]


def not_passed(results):
    return {name: each.outcome for name, each in results.items() if each.outcome != "passed"}


def test_a_probe_may_raise_to_say_why_it_waits(harness_for):
    def probe(self, instance):
        if self.driver.cloud.now() < began + 200:
            raise DriverError("cloud-init is still running")
        return True

    with harness_for(driver_with("launcher", probe=probe)) as harness:
        began = harness.driver.cloud.now()
        assert run_case(harness, single_calls.becomes_ready).outcome == "passed"


VARIED = provider({"small": {"variants": {name: {} for name in "abcdef"}}})


def test_some_variants_are_launched_and_the_rest_are_named(harness_for):
    with harness_for(FakeDriver, VARIED) as harness:
        result = run_case(harness, capabilities.other_labels_work)
    assert result.detail == "tried small as b, small as c, small as f"
    assert harness.untried == ["Bugs in these variants of small: d, e."]


def test_a_listing_that_leaves_out_a_variant_is_caught(harness_for):
    hidden = set()

    def launch(self, spec):
        made = FakeDriver.launcher.launch(self, spec)
        hidden.update([getattr(made, "id", made)] * (spec.variant == "f"))
        return made

    def list_instances(self):
        return [each for each in FakeDriver.launcher.list_instances(self) if each.id not in hidden]

    driver = driver_with("launcher", launch=launch, list_instances=list_instances)
    with harness_for(driver, VARIED) as harness:
        result = run_case(harness, capabilities.other_labels_work)
    assert result.outcome == "failed"
    assert "with the label small as f, instance" in result.detail


def test_notices_that_cannot_be_listed_are_caught(harness_for):
    with harness_for(driver_with("launcher", list_notices=lambda self: {}["notices"])) as harness:
        result = run_case(harness, single_calls.becomes_ready)
    assert result.outcome == "failed"
    assert "list_notices raised KeyError" in result.detail


def flickering(self):
    """A new server is missing from every other listing until the lag is over, as is allowed."""
    cloud = self.driver.cloud
    young = {each.id for each in cloud.things("server") if cloud.now() < each.running_at - 25}
    hidden = young if len(cloud.calls) % 2 else set()
    return [each for each in FakeDriver.launcher.list_instances(self) if each.id not in hidden]


@pytest.mark.parametrize("flickers", [False, True])
def test_a_slow_and_lagging_cloud_passes_and_nothing_is_left(harness_for, flickers):
    harness = harness_for(
        driver_with("launcher", list_instances=flickering) if flickers else FakeDriver
    )
    harness.driver.cloud.behave(listing_lag=0 if flickers else 15)
    results, left = check(harness)
    assert (not_passed(results), left) == (dict.fromkeys(NO_LOGIN + HOST_CASES, "skipped"), [])


@pytest.mark.parametrize(
    ("inventory", "skipped"), [(True, ["zones_are_heeded", "group_is_shared"]), (False, HOST_CASES)]
)
def test_a_cloud_with_hosts_passes_whoever_chooses_among_them(harness_for, inventory, skipped):
    results, left = check(harness_for(FakeDriver, cloud_with_hosts(inventory)))
    assert (not_passed(results), left) == (dict.fromkeys(NO_LOGIN + skipped, "skipped"), [])


@pytest.mark.parametrize("fault", BROKEN_ON_HOSTS)
def test_a_driver_that_is_wrong_about_hosts_is_caught_and_told_what_to_fix(harness_for, fault):
    driver, case, cure = BROKEN_ON_HOSTS[fault]
    with harness_for(driver, cloud_with_hosts(case in HOST_CASES)) as harness:
        result = run_case(harness, getattr(hosts, case))
    assert (result.outcome, harness.driver.cloud.things()) == ("failed", [])
    assert cure in result.detail


def test_a_neighbours_instance_is_left_alone_even_if_launch_returns_its_id(harness_for):
    def launch(self, spec):
        FakeDriver.launcher.launch(self, spec)
        return self.driver.cloud.plant("server", {"owner": "production"}).id

    results, left = check(harness_for(driver_with("launcher", launch=launch)))
    assert "return that very instance's id" in results["launched_is_listed"].detail
    assert [thing.tags for thing in left] == [{"owner": "production"}]
    assert f"{left[0].id} was returned by launch" in results["nothing_is_left"].detail


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_driver_is_caught_and_told_what_to_fix(harness_for, fault):
    driver, case, cure = BROKEN[fault]
    results, left = check(harness_for(driver, SLOW_CLOUD | FEWER_LOOKS))
    assert results[case].outcome == "failed"
    assert cure in results[case].detail
    # All that is provably the kit's is deleted, and it owns up to any instance that is not.
    assert bool(left) == (fault in ("never deletes", "leaves ports untagged", "lists from memory"))
    if any(thing.kind == "server" for thing in left):
        assert results["nothing_is_left"].outcome == "failed"


def test_nothing_more_is_launched_once_instances_cannot_be_told_apart(harness_for):
    harness = harness_for(BROKEN["drops tags"][0])
    results, _ = check(harness)
    assert (
        results["lost_reply"].detail
        == "it is not safe to go on: the case launched_is_listed failed"
    )
    assert sum(call.name == "create server" for call in harness.driver.cloud.calls) == 1


def test_a_driver_that_is_not_thread_safe_is_caught(harness_for):
    everyone = threading.Barrier(5)

    def launch(self, spec):
        self.last = FakeDriver.launcher.launch(self, spec)
        everyone.wait()
        return self.last

    with harness_for(driver_with("launcher", launch=launch), provider()) as harness:
        assert "guard shared state" in run_case(harness, single_calls.concurrent_calls).detail
    assert harness.driver.cloud.things() == []


def test_a_driver_that_lets_a_shell_read_the_arguments_is_caught(harness_for):
    def execute(self, instance, command):
        joined = Command(argv=("sh", "-c", " ".join(command.argv)), env=command.env)
        return LocalDriver.launcher.execute(self, instance, joined)

    driver = driver_with("launcher", LocalDriver, execute=execute)
    with harness_for(driver, {"driver": "local", "labels": {"small": {}}}, clock=None) as harness:
        assert "quote each for any shell" in run_case(harness, commands.commands_run).detail


@pytest.mark.parametrize("made_up", [0, 255, None])
def test_a_driver_that_makes_up_the_status_of_a_lost_command_is_caught(harness_for, made_up):
    def execute(self, instance, command):
        process = LocalDriver.launcher.execute(self, instance, command)
        wait = process.wait

        def trusting_wait():
            with suppress(DriverError):
                wait()
            return made_up

        process.wait = trusting_wait
        return process

    driver = driver_with("launcher", LocalDriver, execute=execute)
    with harness_for(driver, {"driver": "local", "labels": {"small": {}}}, clock=None) as harness:
        result = run_case(harness, commands.lost_command_has_no_status)
    assert result.outcome == "failed"
    assert f"its status was {made_up}: raise DriverError" in result.detail


@pytest.mark.parametrize("late", [False, True])
def test_a_full_first_zone_raises_no_alarm(harness_for, late):
    def launch(self, spec):
        if spec.zone != "a":
            return FakeDriver.launcher.launch(self, spec)
        if not late:
            raise NoCapacity("the zone is full")
        doomed.add(made := FakeDriver.launcher.launch(self, spec).id)
        return made

    def list_instances(self):
        failed = {"state": State.FAILED, "error": NoCapacity("no valid host")}
        for each in FakeDriver.launcher.list_instances(self):
            yield replace(each, **failed) if each.id in doomed else each

    doomed = set()
    driver = driver_with("launcher", launch=launch, list_instances=list_instances)
    results, left = check(harness_for(driver, SLOW_CLOUD | FEWER_LOOKS))
    assert (not_passed(results), left) == (dict.fromkeys(NO_LOGIN + HOST_CASES, "skipped"), [])


def test_the_kit_fills_no_warm_pool(tmp_path):
    given = {"providers": {"p": provider()}, "labels": {"small": {"min-ready": 2}}}
    with Harness(configs.load(given, tmp_path, {}), "p", clock=VirtualClock()) as harness:
        result = run_case(harness, sequences.lost_reply)
    assert result.outcome == "passed", result.detail


def test_an_exception_is_reported_with_its_place_in_the_driver(harness_for):
    with harness_for(driver_with("launcher", list_instances=lambda self: {}["items"])) as harness:
        detail = run_case(harness, single_calls.listing_works).detail
    assert detail.startswith(f"list_instances raised KeyError: 'items' (at {Path(__file__)}:")


def test_the_command_prints_a_checklist_and_leaves_a_running_servers_nodes_alone(yard):
    client = yard.fake().start().client
    lease, before = client.acquire("small"), yard.instances()
    lines = yard.cli("driver", "check", "sandbox").stdout.splitlines()
    assert "        tried with 5 instances" in lines
    assert "ok    Nothing that the kit knows it made is left at the provider." in lines
    assert "        the label small makes no side resources" in lines
    assert lines[-1] == "27 passed, 0 failed, 23 skipped"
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


def test_a_provider_that_only_manages_gets_the_cases_that_need_no_label(harness_for):
    results, left = check(
        harness_for(FakeDriver, provider(labels=(), options={"segment_size": "1KiB"}))
    )
    outcomes = {name: each.outcome for name, each in results.items()}
    assert (outcomes["cluster_is_surveyed"], outcomes["lost_reply"]) == ("passed", "skipped")
    assert ("failed" in outcomes.values(), left) == (False, [])
