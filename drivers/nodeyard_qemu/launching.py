"""Puts a VM's files together, and starts it on its host."""

import io
import json
import secrets
import tarfile
import tempfile
import uuid
from pathlib import Path

from nodeyard.sdk import Context, LaunchSpec, NoCapacity
from nodeyard_qemu import command_line, keys, seed
from nodeyard_qemu.hypervisor import Hypervisor
from nodeyard_qemu.options import QemuLabel, QemuOptions
from nodeyard_qemu.records import LOOPBACK, VM, digest
from nodeyard_qemu.shell import Unreachable, script


def launch(
    host: Hypervisor,
    spec: LaunchSpec,
    image: str,
    login_file: Path,
    options: QemuOptions,
    context: Context,
) -> None:
    """Start a VM from the host's cached `image`. The host resumes a snapshot if it has one."""
    label: QemuLabel = spec.options
    hardware = host.hardware(context.remaining())
    login_key = keys.public_half(login_file, context.remaining())
    boot_key, own_key = keys.generate(context.remaining()), keys.generate(context.remaining())
    # Everything that shapes the booted guest. Any change makes a new snapshot.
    snapshot = digest(
        *(image, label.model_dump_json(), login_key, options.network, hardware.version),
        *(command_line.hardware(label, hardware.accelerator), script("customize.py")),
    )
    # On a bridge, the guest's DHCP lease would be copied.
    uses_snapshot = label.uses_snapshot and not options.bridge
    vm = VM(
        name=spec.name,
        tags=dict(spec.tags),
        cost=dict(label.cost),
        accelerator=hardware.accelerator,
        network="bridge" if options.bridge else options.network,
        user=label.user,
        address=options.ssh_address_of(host.name) or LOOPBACK,
        port=host.unused_port(),
        boot_key=boot_key.public,
        own_key=own_key.public if uses_snapshot else None,
        snapshot=snapshot if uses_snapshot else None,
    )
    files = {
        "vm.sh": script("vm.sh").encode(),
        "seed.iso": seed.build(vm, label, login_key, boot_key),
        **({"identity": _identity(vm, own_key)} if uses_snapshot else {}),
    }
    request = (vm.name, vm.model_dump_json(), image, vm.snapshot or "", str(label.disk), vm.network)
    arguments = command_line.arguments(vm, label, options.bridge)
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size, member.mode = len(content), 0o600
                tar.addfile(member, io.BytesIO(content))
        archive.seek(0)
        try:
            host.shell.run(
                "launch", *request, *arguments, timeout=context.remaining(), stdin=archive
            )
        except Unreachable as error:
            raise NoCapacity(f"host {host.name} is down: {error}") from None


def _identity(vm: VM, host_key: keys.KeyPair) -> bytes:
    """Return the line that customize.py reads."""
    identity = {
        "name": vm.name,
        "machine_id": uuid.uuid4().hex,
        "seed": secrets.token_hex(64),
        "private_key": host_key.private,
        "public_key": host_key.public,
    }
    return json.dumps(identity).encode() + b"\n"
