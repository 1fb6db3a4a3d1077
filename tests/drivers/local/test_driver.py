"""The local driver with real processes, and no server."""

import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from nodeyard.sdk import Command, DriverError, NoCapacity, State
from nodeyard_local import hardware, procfs
from tests.support.local import Local
from tests.support.processes import eventually, is_running

CPUS = sorted(os.sched_getaffinity(0))


@pytest.fixture
def directory(tmp_path):
    # Longer than the path of a socket may be.
    return tmp_path / ("long" * 30)


@pytest.fixture
def local(directory):
    local = Local(directory)
    yield local
    for instance in local.launcher.list_instances():
        local.deleter.delete(instance)
    assert list(directory.glob("*/*")) == []


def test_each_node_has_its_own_core_directory_and_session_until_the_machine_is_full(local):
    nodes = [local.launch(f"n{number}") for number in range(len(CPUS))]
    code = "import os; print(*os.sched_getaffinity(0), os.getcwd(), os.getsid(0))"
    cores, homes, sessions = zip(
        *(local.python(node, code)[1].split() for node in nodes), strict=True
    )
    assert list(map(int, cores)) == CPUS
    assert len(set(homes)) == len(set(sessions) - {str(os.getsid(0))}) == len(CPUS)

    assert local.spec("one-too-many") is None
    local.deleter.delete(nodes[0])
    assert local.launch("next").connection.details["cpus"] == str(CPUS[0])


def test_the_quota_is_the_machine_less_what_other_providers_have(local, directory):
    Local(directory, "sibling").launch()
    quota = local.quota.snapshot(local.launcher.observe("test"))
    total = int(Path("/proc/meminfo").read_text().split()[1]) * 1024
    assert quota.limits == {"cores": len(CPUS), "memory": total}
    assert quota.foreign == {"instances": 1, "cores": 1, "memory": 256 * 2**20}


def test_a_core_that_another_provider_took_meanwhile_is_refused_and_then_seen(local, directory):
    late, sibling = local.spec(), Local(directory, "sibling")
    sibling.launch("b")
    with pytest.raises(NoCapacity, match=f"core {CPUS[0]} is not free"):
        local.launcher.launch(late)
    assert local.host().resources["cpumem"]["usage"]["cpu_map"] == {str(CPUS[0]): 100}
    assert (local.host().usage, sibling.host().usage) == ({"cores": 1, "memory": 2**28}, {})


def test_a_node_gets_the_very_cores_and_the_memory_limit_that_it_was_given(local):
    spec = local.spec(memory="50MiB", resources={"cpumem": {"memory-limit": "200MiB"}})
    half = {"cpumem": spec.allocation["cpumem"] | {"cpu_map": {str(CPUS[-1]): 50}}}
    nodes = [local.launcher.launch(replace(spec, name=name, allocation=half)) for name in "ab"]
    code = "import os; b'x' * 100_000_000; print(*os.sched_getaffinity(0))"
    assert local.python(nodes[1], code) == (0, str(CPUS[-1]))
    assert nodes[1].cost == {"cores": 0.5, "memory": 50 * 2**20}
    with pytest.raises(NoCapacity):
        local.launcher.launch(replace(spec, name="c", allocation=half))


def test_a_renamed_machine_keeps_its_name_while_it_has_nodes(local, monkeypatch):
    node = local.launch()
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "renamed", "", "", "")))
    assert local.host().name == node.host != "renamed"
    local.deleter.delete(node)
    assert local.host().name == "renamed"


def test_cores_and_memory_come_from_one_numa_node(local, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "NUMA_NODES", tmp_path)
    for node, cores, kilobytes in ((0, CPUS[:-1], 1000), (1, CPUS[-1:], 300_000)):
        for core in (*cores, 9000 + node):
            (tmp_path / f"node{node}/cpu{core}").mkdir(parents=True)
        (tmp_path / f"node{node}/meminfo").write_text(f"Node {node} MemTotal:  {kilobytes} kB\n")
    assert local.launch().connection.details["cpus"] == str(CPUS[-1])
    assert local.host("nobody").resources["cpumem"]["usage"]["numa_memory"] == {"1": 2**28}


def test_one_process_cannot_pass_the_memory_cap(local):
    node = local.launch(memory="100MiB")
    assert local.python(node, "b'x' * 50_000_000")[0] == 0
    code = "try: b'x' * 150_000_000\nexcept MemoryError: print('refused')"
    assert local.python(node, code) == (0, "refused")


def test_several_processes_cannot_pass_it_together(local):
    code = """
import os, time
for _ in range(3):
    if os.fork() == 0:
        block = b'x' * 60_000_000
        time.sleep(1000)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert local.python(local.launch(memory="100MiB"), code) == (0, "-9")


def test_with_overcommit_only_memory_that_is_used_counts_and_a_kill_is_explained(local):
    node = local.launch(memory="100MiB", overcommit=True)
    assert local.python(node, "import mmap; mmap.mmap(-1, 2**30, mmap.MAP_PRIVATE)")[0] == 0
    hog = (sys.executable, "-S", "-c", "import time; x = b'x' * 150_000_000; time.sleep(1000)")
    status, _, errors = local.launcher.execute(node, Command(argv=hog)).collect(60)
    assert status == 137
    assert errors.endswith(b"the node passed its 100MiB of memory\n")


def test_a_command_ends_although_its_child_keeps_the_output_open(local):
    status, pid = local.run(local.launch(), "sh", "-c", "sleep 1000 & echo $!")
    assert (status, is_running(pid)) == (0, True)


def test_a_command_gets_three_descriptors_and_default_signals(local):
    node = local.launch()
    assert local.run(node, "sh", "-c", "ls /proc/$$/fd; :")[1].split() == ["0", "1", "2"]
    masks = local.run(node, "grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status")[1].split()[1::2]
    # The C library keeps two signals to itself, and no program can set those.
    settable = sum(1 << (number - 1) for number in signal.valid_signals())
    assert [int(mask, 16) & settable for mask in masks] == [0, 0]


@pytest.mark.parametrize("mishap", [signal.SIGKILL, signal.SIGSTOP])
def test_a_delete_ends_everything_even_if_the_keeper_is_out_of_action(local, mishap):
    node = local.launch()
    keeper, child = local.run(node, "sh", "-c", "echo $PPID; setsid sleep 1000 & echo $!")[
        1
    ].split()
    os.kill(int(keeper), mishap)
    if mishap is signal.SIGKILL:
        eventually(lambda: local.launcher.list_instances()[0].state is State.STOPPED)

    local.deleter.delete(node)
    assert not is_running(keeper)
    assert not is_running(child)


def test_a_delete_removes_locked_directories_and_follows_no_link(local, tmp_path):
    precious = tmp_path / "precious"
    precious.mkdir()
    (precious / "file").write_text("kept")
    node = local.launch()
    script = f"mkdir -p a/b; touch a/b/c; ln -s {precious} a/link; chmod 0 a/b a"
    assert local.run(node, "sh", "-c", script)[0] == 0

    local.deleter.delete(node)
    assert not Path(node.connection.details["directory"]).exists()
    assert (precious / "file").read_text() == "kept"


def test_a_node_ends_by_itself_when_its_record_is_removed(tmp_path):
    local = Local(tmp_path)
    pids = local.run(local.launch(), "sh", "-c", "echo $PPID; sleep 1000 & echo $!")[1].split()
    (tmp_path / "instances/a.json").unlink()
    eventually(lambda: not any(map(is_running, pids)))


def test_descendants_are_found_without_the_kernels_children_files(local, monkeypatch):
    script = "echo $PPID; sleep 1000 & echo $!"
    keeper, child = map(int, local.run(local.launch(), "sh", "-c", script)[1].split())
    monkeypatch.setattr(procfs, "_HAS_CHILDREN_FILES", False)
    assert procfs.descendants([keeper]) == {child}


@pytest.mark.parametrize("mishap", [signal.SIGKILL, signal.SIGTERM])
def test_a_node_whose_keeper_has_ended_is_stopped_and_the_next_command_finds_its_files(
    local, mishap
):
    node = local.launch()
    keeper = local.run(node, "sh", "-c", "echo result > file; echo $PPID")[1]
    os.kill(int(keeper), mishap)
    eventually(lambda: local.launcher.list_instances()[0].state is not State.RUNNING)
    assert local.launcher.list_instances()[0].state == "stopped"

    assert local.run(node, "cat", "file") == (0, "result")
    assert local.launcher.list_instances()[0].state is State.RUNNING


def test_a_node_whose_keeper_never_started_has_failed(local, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/false")
    with pytest.raises(DriverError, match="the keeper did not start"):
        local.launch()
    assert local.launcher.list_instances()[0].state is State.FAILED


@pytest.mark.parametrize("end", ["delete", "record removed", "SIGTERM", "SIGKILL"])
def test_a_command_that_ends_with_its_node_has_no_status(tmp_path, end):
    local = Local(tmp_path)
    node = local.launch()
    command = Command(argv=("sh", "-c", "echo $PPID; sleep 1000; exit 0"))
    process = local.launcher.execute(node, command)
    output = process.output()
    keeper = int(next(output)[1])
    record = (tmp_path / "instances/a.json").read_bytes()
    if end == "delete":
        local.deleter.delete(node)
    elif end == "record removed":
        (tmp_path / "instances/a.json").unlink()
    else:
        os.kill(keeper, signal.Signals[end])
    list(output)
    try:
        with pytest.raises(DriverError, match="the node ended while the command ran"):
            process.wait()
    finally:
        (tmp_path / "instances/a.json").write_bytes(record)
        local.deleter.delete(node)
