"""A command whose host dies under it has no status, whatever the API server says."""

import pytest

from nodeyard.sdk import DriverError
from nodeyard.testing import configs
from nodeyard.testing.conformance import commands
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.runner import run_case
from nodeyard_kubernetes.driver import KubernetesDriver
from tests.lab.kubernetes.cluster import POD
from tests.support.gitlab import SYSTEM_FAILURE, Try, finish
from tests.support.processes import PATIENCE
from tests.support.simulation import driver_with

SCRIPT = "echo up; sleep 100; exit 1"
SOON = {"unreachable-timeout": "3s"}


def test_run_exits_with_125(host, place, yard):
    yard.configure({"k8s": place.section({"pod": host.label}, **SOON)}).start()
    run = yard.spawn("run", "-q", "pod", "--", "sh", "-c", SCRIPT)
    assert run.stdout.readline() == b"up\n"
    host.stop()
    assert run.wait(PATIENCE) == 125
    assert b"could not be reached for 3s" in run.stderr.read()


def test_a_gitlab_job_is_a_system_failure(host, place, yard, tmp_path):
    yard.configure({"k8s": place.section({"small": host.label}, **SOON)}).start()
    job = Try(tmp_path, {"NODEYARD_URL": yard.url, "NODEYARD_TOKEN": yard.token})
    job.call("prepare")
    stage = job.start("run", job.script(SCRIPT), "build_script")
    assert stage.stdout.readline() == "up\n"
    host.stop()
    finish(stage, SYSTEM_FAILURE)
    assert not job.exit_code.exists()


@pytest.mark.parametrize(("trusting", "outcome"), [(False, "passed"), (True, "failed")])
def test_the_conformance_case_catches_only_a_driver_that_takes_silence_for_success(
    host, place, tmp_path, trusting, outcome
):
    def delete(self, instance):
        host.stop()
        place.kubectl("-n", place.name, "delete", "pods", "--all", "--force")

    def execute(self, instance, command):
        process = KubernetesDriver.launcher.execute(self, instance, command)
        process.wait = lambda: 0
        return process

    driver = driver_with("deleter", KubernetesDriver, delete=delete)
    if trusting:
        driver = driver_with("launcher", driver, execute=execute)
    providers = {"k8s": place.section({"pod": host.label})}
    config = configs.load({"providers": providers}, tmp_path, {"kubernetes": driver})
    with Harness(config, "k8s") as harness:
        result = run_case(harness, commands.lost_command_has_no_status)
    assert result.outcome == outcome, result.detail
    assert not trusting or "its status was 0" in result.detail


def test_the_status_of_a_killed_wrapper_is_not_the_commands(place):
    provider = place.provider(plain=POD)
    with pytest.raises(DriverError, match="ended with status 137, so the command's result is unk"):
        provider.run(provider.ready("plain"), "sh", "-c", "kill -9 $PPID; exit 3")
