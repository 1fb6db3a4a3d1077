"""QEMU's arguments. File names are relative to the VM's directory."""

from nodeyard_qemu.options import MIB, QemuLabel
from nodeyard_qemu.records import VM, digest

# Each VM is alone on its first network, so all can have the same address there.
FIRST_MAC = "52:54:00:00:00:01"
SECOND_INTERFACE_SLOT = "05"
NAMESPACE_SSH_PORT = 2222


def second_mac(vm: VM) -> str:
    """Return the VM's address on a bridge or on its lease's network."""
    return bytes.fromhex("52" + digest(vm.name)[:10]).hex(":")


def hardware(label: QemuLabel, accelerator: str) -> list[str]:
    """Return the virtual hardware, which must be the same for a snapshot and its copies."""
    is_kvm = accelerator == "kvm"
    return [
        *("-nodefaults", "-no-user-config", "-display", "none"),
        *("-machine", "q35,graphics=off"),  # the firmware then writes to the console
        *("-accel", "kvm" if is_kvm else "tcg"),
        *("-cpu", "host" if is_kvm else "max,la57=off,erms=off,fsrm=off"),
        *("-smp", str(label.cores), "-m", f"{label.memory // MIB}M"),
        *("-device", "VGA,addr=01"),  # the boot loader of some images needs one
        # If the host's disk is full, the guest gets an error. By default it would hang.
        *("-drive", "id=disk,file=disk.qcow2,format=qcow2,if=none,discard=unmap,werror=report"),
        *("-device", "virtio-blk-pci,drive=disk,bootindex=0,addr=02"),
        *("-drive", "id=seed,file=seed.iso,format=raw,if=none,readonly=on"),
        *("-device", "virtio-blk-pci,drive=seed,addr=03"),
        *("-device", f"virtio-net-pci,netdev=first,mac={FIRST_MAC},romfile=,addr=04"),
        *("-device", "virtio-rng-pci,addr=06"),
        *("-device", "vmgenid"),  # it tells a resumed kernel that it is a copy
        *("-chardev", "file,id=console,path=/dev/stdout", "-serial", "chardev:console"),
        *("-chardev", "pipe,id=setup,path=setup", "-serial", "chardev:setup"),
        *("-qmp", "unix:qmp.sock,server=on,wait=off"),
    ]


def arguments(vm: VM, label: QemuLabel, bridge: str | None) -> list[str]:
    if vm.network == "nat":
        access = f"hostfwd=tcp::{NAMESPACE_SSH_PORT}-:22"
    else:
        access = f"restrict=on,hostfwd=tcp:{vm.address}:{vm.port}-:22"
    if bridge:
        second = f"bridge,id=second,br={bridge}"
    else:
        second = "stream,id=second,server=on,addr.type=unix,addr.path=lease.sock"
    # QEMU joins a bridge through a setuid helper.
    sandbox = "on,obsolete=deny" + ("" if bridge else ",elevateprivileges=deny")
    device = f"virtio-net-pci,netdev=second,mac={second_mac(vm)},romfile="
    return [
        *("-name", vm.name, "-sandbox", sandbox),
        *hardware(label, vm.accelerator),
        *("-netdev", f"user,id=first,net=10.213.0.0/24,ipv6=off,{access}"),
        *("-netdev", second, "-device", f"{device},addr={SECOND_INTERFACE_SLOT}"),
    ]
