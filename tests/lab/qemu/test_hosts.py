"""Real QEMU processes and real hosts, with a guest that is only a boot sector."""

import asyncio
import gzip
import os
import re
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from qemu.qmp import QMPClient

from nodeyard.client import LeaseFailed
from tests.support.guests import boot_sector_image
from tests.support.installing import call
from tests.support.mounts import private_mounts, private_network
from tests.support.processes import eventually
from tests.support.qemu import cut_power, leftovers, processes_in, provider
from tests.support.sshd import Sshd, make_key

LABEL = {"image": "disk.img", "memory": "64MiB", "disk": "8MiB", "snapshot": False}
NO_SSH = {"ready-check": "none", "launch-retries": 0}


@pytest.fixture
def image(yard):
    return boot_sector_image(yard.directory / "disk.img")


@pytest.fixture
def directory(yard):
    return yard.state_dir / "drivers/qemu/host"


def configure(yard, label=None, sections=None, **options):
    here = provider({"vm": LABEL | (label or {})}, NO_SSH, **options)
    return yard.configure({"here": here}, **sections or {})


def console(yard, node):
    return yard.cli("node", "console", node.id).stdout


def test_a_vm_outlives_the_server_and_leaves_nothing(yard, image, directory, monkeypatch):
    monkeypatch.setenv("CLOUD_PASSWORD", "for the server alone")
    original = image.read_bytes()
    lease = configure(yard).start().client.acquire("vm")
    eventually(lambda: "A" * 4 in console(yard, lease.nodes[0]))
    # Each survey runs in `directory` itself for a moment.
    running = processes_in(directory / "vms") | processes_in(directory / "networks")
    assert "qemu-system-x86" in running.values()
    assert not any(b"CLOUD_" in Path(f"/proc/{pid}/environ").read_bytes() for pid in running)

    yard.kill()
    yard.restart()
    eventually(lambda: list(yard.client.hosts()))
    assert yard.client.get_lease(lease.id).state == "active"
    assert running.items() <= processes_in(directory).items()

    yard.client.release(lease.id)
    eventually(lambda: not list(yard.client.nodes()))
    assert (leftovers(directory), image.read_bytes()) == ([], original)


def test_capacity_is_the_hosts_and_the_accelerator_is_named(yard, image):
    (node,) = configure(yard).start().client.acquire("vm").nodes
    (host,) = yard.client.hosts()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert host.resources["cores"].capacity == len(os.sched_getaffinity(0))
    assert host.resources["memory"].capacity == memory - 2**30
    assert abs(host.resources["disk"].capacity - shutil.disk_usage(yard.directory).free) < 2**32
    accelerator = node.connection.details["accelerator"]
    assert host.attributes["accelerator"] == accelerator
    assert f"runs its VMs with {'KVM' if accelerator == 'kvm' else 'emulation'}" in yard.log


def test_a_replaced_image_reaches_new_vms_only(yard, image, directory):
    (old,) = configure(yard).start().client.acquire("vm").nodes
    boot_sector_image(image, "B")
    (new,) = yard.client.acquire("vm").nodes
    eventually(lambda: "B" * 4 in console(yard, new))
    shutil.rmtree(directory / "images")  # the cache may go at any time
    disk, copy = directory / "vms" / old.instance_id / "disk.qcow2", yard.directory / "copy"
    call("qemu-img", "convert", "--force-share", disk, copy)
    assert copy.read_bytes()[:512] == boot_sector_image(image, "A").read_bytes()[:512]


def test_a_version_of_an_image_is_uploaded_and_booted(yard, image):
    images = {"images": {"base": {"providers": ["here"], "format": "raw"}}}
    configure(yard, {"image": "base"}, images).start()
    yard.cli("image", "add", "base", boot_sector_image(yard.directory / "new.img", "C"))
    lease = yard.client.acquire("vm")
    eventually(lambda: "C" * 4 in console(yard, lease.nodes[0]))
    yard.client.release(lease.id)
    yard.cli("image", "delete", "base", "1", "--force")
    eventually(lambda: not list(yard.state_dir.glob("drivers/qemu/uploads/*")))


def overlay(image):
    base = image.rename(image.with_name("base.img"))
    call("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", base, image)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (Path.unlink, "disk.img: No such file or directory"),
        (lambda image: image.write_bytes(gzip.compress(image.read_bytes())), "unpack it first"),
        (lambda image: image.write_bytes(b""), "not a bootable disk image"),
        (lambda image: os.truncate(image, 20 << 20), "set the label's disk to 20MiB or more"),
        (overlay, "depends on another file"),
    ],
)
def test_an_unusable_image_is_refused_with_the_cause(yard, image, directory, spoil, cause):
    spoil(image)
    with pytest.raises(LeaseFailed, match=re.escape(cause)):
        configure(yard).start().client.acquire("vm")
    assert leftovers(directory) == []


def test_a_missing_program_fails_the_lease_with_its_name(yard, image):
    with private_mounts():
        call("mount", "--bind", os.devnull, shutil.which("qemu-img"))
        configure(yard).start()
    with pytest.raises(LeaseFailed, match="the program qemu-img is missing"):
        yard.client.acquire("vm")


def test_a_vm_that_has_stopped_stays_with_its_holder(yard, image, directory):
    lease = configure(yard).start().client.acquire("vm")
    eventually(lambda: console(yard, lease.nodes[0]))
    cut_power(directory)
    eventually(lambda: yard.client.get_node(lease.nodes[0].id).instance_state == "stopped")
    assert yard.client.renew(lease.id).state == "active"
    assert list(directory.glob("vms/*/disk.qcow2"))


def ask_qemu(pid, command):
    async def ask():
        await (qmp := QMPClient()).connect(f"/proc/{pid}/cwd/qmp.sock")
        answer = await qmp.execute(command)
        await qmp.disconnect()
        return answer

    return asyncio.run(ask())


def test_a_vm_that_a_crash_left_paused_for_its_snapshot_runs_on(yard, image, directory):
    lease = configure(yard, {"snapshot": True}).start().client.create_lease("vm")
    (monitor,) = eventually(lambda: list(directory.glob("vms/*/qmp.sock")))
    yard.kill()
    pid = int((monitor.parent / "qemu.pid").read_text())
    ask_qemu(pid, "stop")
    (monitor.parent / "saving").touch()
    yard.restart()
    eventually(lambda: yard.client.get_lease(lease.id).state == "active")
    assert ask_qemu(pid, "query-status")["running"]
    assert list(directory.glob("snapshots/*")) == []


def test_a_guest_cannot_fill_the_disk_through_its_console(yard, image, directory):
    boot_sector_image(image, endless=True)
    (node,) = configure(yard).start().client.acquire("vm").nodes
    old = directory / "vms" / node.instance_id / "console.old"

    def is_written_again():
        with suppress(FileNotFoundError):  # the file is missing for a moment in each rotation
            return old.exists() and old.with_suffix("").stat().st_size

    eventually(is_written_again)
    assert old.stat().st_size == 1 << 20
    assert set(console(yard, node).strip()) == {"A"}


def test_a_vm_joins_the_bridge_that_the_operator_names(yard, image):
    with private_mounts() as scratch, private_network():
        (scratch / "bridge.conf").write_text("allow guests\n")
        os.makedirs("/etc/qemu", exist_ok=True)
        call("mount", "--bind", scratch, "/etc/qemu")
        call("ip", "link", "add", "guests", "type", "bridge")
        configure(yard, bridge="guests").start().client.acquire("vm")
        assert eventually(lambda: "tap0" in call("ip", "link", "show", "master", "guests"))


@pytest.fixture
def hosts(yard, image):
    with ExitStack() as undo:
        trusted = make_key(yard.directory / "key")
        servers = {name: Sshd(yard.directory / name, trusted) for name in ("a", "b")}
        for server in servers.values():
            undo.callback(server.stop)
        yield servers


def with_hosts(yard, servers):
    hosts = {name: server.host() for name, server in servers.items()}
    return configure(yard, hosts=hosts, **{"identity-file": "key"})


def test_a_dead_hosts_vm_is_unknown_and_not_gone_even_after_a_restart(yard, hosts):
    with_hosts(yard, hosts).start()
    eventually(lambda: list(yard.client.hosts()))
    lease = yard.client.acquire("vm", host="b")
    yard.kill()
    hosts["b"].stop()
    yard.restart()

    def state():
        return yard.client.get_node(lease.nodes[0].id).instance_state

    eventually(lambda: state() == "unknown")
    assert any("host b is down" in alarm.message for alarm in yard.client.status().alarms)
    assert yard.client.acquire("vm").nodes[0].host == "a"
    hosts["b"].start()
    eventually(lambda: state() != "unknown")
    assert yard.client.renew(lease.id).state == "active"


@pytest.mark.parametrize("is_dead", [False, True])
def test_a_host_that_leaves_the_config_is_listed_until_its_vms_end(yard, hosts, is_dead):
    with_hosts(yard, hosts).start()
    eventually(lambda: list(yard.client.hosts()))
    lease = yard.client.acquire("vm", host="b")
    with_hosts(yard, {"a": hosts["a"]}).reload()
    assert yard.client.acquire("vm").nodes[0].host == "a"
    assert yard.client.renew(lease.id).state == "active"
    if is_dead:
        hosts["b"].stop()
    yard.client.release(lease.id)
    eventually(lambda: [node.host for node in yard.client.nodes()] == ["a"])
    assert bool(leftovers(hosts["b"].home / ".nodeyard-qemu")) is is_dead
    assert ("was left on the removed host b" in yard.log) is is_dead
