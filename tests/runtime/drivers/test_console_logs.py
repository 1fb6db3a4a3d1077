"""The console log of a node that failed to boot."""

import os

import pytest

from nodeyard.runtime.drivers.console_logs import Consoles
from nodeyard.sdk import DriverError
from nodeyard.util import limits


@pytest.fixture
def consoles(tmp_path):
    return Consoles(tmp_path / "state")


@pytest.mark.parametrize("fault", ["boot-failure", "never-ready"])
def test_it_is_kept_once_after_a_failed_boot(simulate, consoles, fault):
    sim = simulate(options={"faults": {fault: 1}}, launch_retries=0)
    sim.cloud.fail("delete server", DriverError("502"))
    sim.until_state(sim.lease(queue_timeout=3600), "failed")
    sim.until(lambda: not sim.nodes())

    (event,) = sim.kinds("node.console-kept")
    assert " is booting" in consoles.read(event.node)
    assert len(sim.calls("read console")) == 1


def test_it_is_not_read_for_a_node_that_served(simulate):
    sim = simulate()
    sim.retired_ids()
    assert sim.calls("read console") == []


@pytest.mark.parametrize("trouble", ["provider", "disk"])
def test_trouble_with_it_does_not_hold_up_the_delete(simulate, tmp_path, trouble):
    sim = simulate(options={"faults": {"boot-failure": 1}}, launch_retries=0)
    if trouble == "provider":
        sim.cloud.fail("read console", DriverError("502"))
    else:
        (tmp_path / "state").write_text("not a directory")
    sim.until_state(sim.lease(), "failed")
    sim.run(1)
    assert (sim.servers(), sim.kinds("node.console-kept")) == ([], [])


def test_the_oldest_are_dropped(consoles, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CONSOLES_KEPT", 2)
    for number, name in enumerate(["n-b", "n-a", "n-c"]):
        consoles.keep(name, "log")
        os.utime(tmp_path / "state/consoles" / f"{name}.log", (number, number))
    assert [consoles.read(name) for name in ("n-a", "n-b", "n-c")] == ["log", None, "log"]
    assert consoles.read("../consoles/n-a") is None
