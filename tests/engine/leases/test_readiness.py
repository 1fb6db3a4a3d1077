"""What stands between a running instance and a ready node: the probe and the `ready-command`."""

from types import SimpleNamespace

import pytest

from nodeyard.sdk import AuthFailed, DriverError, Rejected
from nodeyard.sdk.errors import DefaultKeysRefused
from tests.support.simulation import driver_with, provider

LABELS = {"small": {"ready-command": "test -e /done"}}
REFUSED = DefaultKeysRefused("Permission denied")


class Guest:
    """A stand-in for every machine. Each answer is a value, or an error to raise."""

    def __init__(self, probe=True, command=(0, b"", b"")):
        self.probe, self.command, self.commands = probe, command, []

        def execute(launcher, instance, command):
            self.commands.append(command.argv)
            return SimpleNamespace(collect=lambda timeout: give(self.command))

        self.driver = driver_with("launcher", probe=lambda *_: give(self.probe), execute=execute)


def give(answer):
    if isinstance(answer, Exception):
        raise answer
    return answer


def test_a_probes_error_is_the_nodes_reason_and_is_waited_out(simulate):
    guest = Guest(DriverError("cloud-init is still running"))
    sim = simulate(driver=guest.driver)
    lease = sim.lease()
    sim.run(300)
    node = sim.node_of(lease)
    assert node.reason == "running, but not ready: cloud-init is still running"
    guest.probe = True
    sim.until_state(lease, "active")
    assert sim.node_of(lease) is node


def test_a_probes_refusal_fails_the_launch_at_once(simulate):
    sim = simulate(driver=Guest(Rejected("cloud-init failed: runcmd")).driver, launch_retries=0)
    lease = sim.lease()
    assert sim.until_state(lease, "failed") < 1
    assert sim.reason_of(lease).endswith("cloud-init failed: runcmd")


@pytest.mark.parametrize(("timeout", "wait"), [("10m", 60), ("40s", 20)])
def test_a_node_that_keeps_refusing_the_default_keys_is_ready_in_the_end(simulate, timeout, wait):
    sim = simulate(driver=Guest(REFUSED).driver, launch_timeout=timeout)
    assert wait <= sim.until_state(sim.lease(), "active") < wait + 10
    assert "Nodeyard has no key" in sim.kinds("node.ready")[0].message


def test_such_a_node_stays_warm_and_is_leased_at_once(simulate):
    pools, options = {"small": {"min-ready": 1}}, {"probe_before_lease": True}
    sim = simulate(driver=Guest(REFUSED).driver, pools=pools, options=options)
    sim.run(600)
    sim.restart()
    sim.run(600)
    assert sim.until_state(sim.lease(), "active") < 1
    assert sim.kinds("node.deleting") == []


def test_default_keys_that_have_worked_for_the_label_are_waited_for(simulate):
    guest = Guest()
    sim = simulate(driver=guest.driver)
    sim.active(ttl=3600)
    guest.probe = REFUSED
    lease = sim.lease(queue_timeout=3600)
    sim.run(590)
    assert sim.state_of(lease) == "pending"
    sim.until_state(lease, "active")
    assert "Permission denied" in sim.kinds("node.launch-failed")[0].message


def test_the_command_runs_after_the_probe_until_it_succeeds(simulate):
    guest = Guest(probe=False, command=(1, b"not ", b"yet\n"))
    sim = simulate(driver=guest.driver, labels=LABELS)
    lease = sim.lease()
    sim.run(10)
    assert guest.commands == []
    guest.probe = True
    sim.run(10)
    assert "ready-command exited with 1; its output was: not yet" in sim.explain(lease)
    guest.command = (0, b"", b"")
    sim.until_state(lease, "active")
    assert set(guest.commands) == {("sh", "-c", "test -e /done")}


@pytest.mark.parametrize("ready_check", ["driver", "none"])
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((3, b"x" * 9000 + b"the end", b""), "xthe end"),
        (TimeoutError(), "did not end within call-timeout"),
        (AuthFailed("Permission denied"), "cannot run: Permission denied"),
    ],
    ids=["fails", "hangs", "cannot log in"],
)
def test_a_command_that_never_succeeds_times_the_launch_out(simulate, ready_check, answer, cause):
    settings = {"launch_retries": 0, "launch_timeout": "2m", "ready_check": ready_check}
    sim = simulate(driver=Guest(command=answer).driver, labels=LABELS, **settings)
    lease = sim.lease()
    assert sim.until_state(lease, "failed") == pytest.approx(120)
    assert sim.reason_of(lease).endswith(cause)


def test_a_node_without_a_login_does_not_skip_the_command(simulate):
    sim = simulate(driver=Guest(REFUSED).driver, labels=LABELS, launch_retries=0)
    lease = sim.lease(queue_timeout=3600)
    sim.until_state(lease, "failed")
    assert sim.reason_of(lease).endswith("Permission denied")


def test_a_driver_that_runs_no_commands_says_so(simulate):
    sim = simulate(labels=LABELS, launch_retries=0)
    lease = sim.lease()
    assert sim.until_state(lease, "failed") < 1
    cause = "has a ready-command, but the nodes of provider cloud cannot run commands"
    assert cause in sim.reason_of(lease)


def test_a_changed_command_replaces_warm_nodes(simulate):
    guest, pools = Guest(), {"small": {"min-ready": 1}}
    sim = simulate(driver=guest.driver, labels=LABELS, pools=pools)
    sim.run(300)
    (old,) = sim.nodes("ready")
    sim.reload({"cloud": provider({"small": {"ready-command": "true"}})}, pools)
    sim.run(300)
    assert [event.node for event in sim.kinds("node.deleting")] == [old.id]
    assert [argv[-1] for argv in guest.commands] == ["test -e /done", "true"]
