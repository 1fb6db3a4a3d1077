"""The lab's compute driver. It runs inside nova-compute, on Debian's Python.

A server whose flavor has the extra spec `lab:hypervisor=qemu` boots in QEMU. Every other server is
left to Nova's fake driver, and two items of its metadata stand in for a guest and a broken host:
`lab-console` is its console log, and `lab-fault` is `build` or `console`, the step that fails.
"""

import copy
import shutil
import subprocess
from pathlib import Path
from typing import Any

import nova.conf
from nova.api.metadata.base import InstanceMetadata
from nova.image import glance
from nova.virt import configdrive, fake

SSH_PORT = 2222
"""Where a guest's port 22 answers, at the server's own address."""


class Driver(fake.FakeLiveMigrateDriver):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._guests: dict[str, subprocess.Popen[bytes]] = {}

    def spawn(self, context: Any, instance: Any, *args: Any, **kwargs: Any) -> None:
        if instance.metadata.get("lab-fault") == "build":
            raise OSError("this host cannot build the server")
        if instance.flavor.extra_specs.get("lab:hypervisor") == "qemu":
            self._guests[instance.uuid] = _boot(context, instance, kwargs["network_info"])
        super().spawn(context, instance, *args, **kwargs)

    def destroy(self, context: Any, instance: Any, *args: Any, **kwargs: Any) -> None:
        if guest := self._guests.pop(instance.uuid, None):
            guest.kill()
            guest.wait()
        shutil.rmtree(_folder(instance), ignore_errors=True)
        super().destroy(context, instance, *args, **kwargs)

    def get_console_output(self, context: Any, instance: Any) -> bytes | str:
        if instance.metadata.get("lab-fault") == "console":
            raise NotImplementedError
        if (log := _folder(instance) / "console.log").exists():
            return log.read_bytes()
        return instance.metadata.get("lab-console") or super().get_console_output(context, instance)


def _folder(instance: Any) -> Path:
    return Path(nova.conf.CONF.instances_path, instance.uuid)


def _boot(context: Any, instance: Any, ports: Any) -> subprocess.Popen[bytes]:
    folder, flavor = _folder(instance), instance.flavor
    folder.mkdir()
    disk = folder / "disk"
    glance.API().download(context, instance.image_ref, dest_path=str(disk))
    subprocess.run(["qemu-img", "resize", "-f", "qcow2", disk, f"{flavor.root_gb}G"], check=True)

    (port,) = ports
    forward = f"tcp:{port.fixed_ips()[0]['address']}:{SSH_PORT}-:22"
    command = [
        *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-machine", "accel=tcg"),
        *("-smp", str(flavor.vcpus), "-m", str(flavor.memory_mb), "-uuid", instance.uuid),
        *("-drive", f"file={disk},format=qcow2,if=virtio,cache=unsafe"),
        *("-serial", f"file:{folder}/console.log", "-device", "virtio-rng-pci"),
        # With `restrict`, the guest reaches neither this machine nor anything beyond it.
        *("-netdev", f"user,id=net,restrict=on,hostfwd={forward}"),
        *("-device", f"virtio-net-pci,netdev=net,mac={port['address']},romfile="),
    ]
    if configdrive.required_by(instance):
        _make_config_drive(instance, port, folder / "config")
        command += ["-drive", f"file={folder}/config,format=raw,if=virtio,readonly=on"]
    # It stays in nova-compute's process group, so that the lab's `down` ends it.
    return subprocess.Popen(command, stdin=subprocess.DEVNULL)


def _make_config_drive(instance: Any, port: Any, path: Path) -> None:
    """Have Nova's own code write the drive, but tell the guest to ask QEMU for its address."""
    port = copy.deepcopy(port)
    for subnet in port["network"]["subnets"]:
        subnet["meta"]["dhcp_server"] = "10.0.2.2"
    with configdrive.ConfigDriveBuilder(InstanceMetadata(instance, network_info=[port])) as builder:
        builder.make_drive(str(path))
