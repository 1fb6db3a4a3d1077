"""Connects a VM's SSH port to its host, and a lease's VMs to each other."""

import json
import socket

from nodeyard.sdk import SSH, Context, Holder, Owner, Rejected
from nodeyard_qemu import guest
from nodeyard_qemu.command_line import NAMESPACE_SSH_PORT, SECOND_INTERFACE_SLOT, second_mac
from nodeyard_qemu.hypervisor import Hypervisor
from nodeyard_qemu.records import VM, Flag, digest

# cloud-init runs this at each later boot. A resumed guest has the MAC address of its snapshot.
_INTERFACE = """#!/bin/sh -e
PATH=$PATH:/usr/sbin:/sbin
cd /sys/bus/pci/devices/0000:00:{slot}.0/virtio*/net
for name in *; do
    ip link set "$name" down address {mac}
    ip address replace {address}/16 dev "$name"
    ip link set "$name" up
done
"""
_INSTALL = 'printf %s "$1" > "$2" && chmod 700 "$2" && exec "$2"'
_INTERFACE_FILE = "/var/lib/cloud/scripts/per-boot/nodeyard-lease-network"


def forward_ssh(host: Hypervisor, vm: VM, context: Context) -> None:
    """Have slirp4netns listen on the VM's port. It is safe to repeat."""

    def ask(command: str, **arguments: object) -> str:
        with socket.socket(socket.AF_UNIX) as api:
            api.settimeout(context.remaining())
            api.connect(path)
            api.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
            api.shutdown(socket.SHUT_WR)
            with api.makefile() as answer:
                return answer.read()

    with host.shell.socket(vm.name, "slirp.sock", context.remaining()) as path:
        if not json.loads(ask("list_hostfwd"))["entries"]:
            rule = {"host_addr": vm.address, "host_port": vm.port, "guest_port": NAMESPACE_SSH_PORT}
            if "error" in json.loads(ask("add_hostfwd", proto="tcp", **rule)):
                raise Rejected(f"host {host.name} cannot listen on {vm.address} port {vm.port}")
    host.run("flag", vm.name, Flag.FORWARDED)


def join_lease(host: Hypervisor, vm: VM, holder: Holder, ssh: SSH, context: Context) -> None:
    """Put the VM on a network that has only its lease's VMs on this host. It is safe to repeat."""
    owner = Owner.of(vm.tags)
    host.run("join", vm.name, digest(owner and owner.installation, holder.lease))
    setup = _INTERFACE.format(
        slot=SECOND_INTERFACE_SLOT, mac=second_mac(vm), address=vm.lease_address
    )
    try:
        install = ("sh", "-c", _INSTALL, "sh", setup, _INTERFACE_FILE)
        guest.run_as_root(ssh, *install, timeout=context.remaining())
    except Rejected as error:
        raise Rejected(f"the guest could not join its lease's network: {error}") from None
