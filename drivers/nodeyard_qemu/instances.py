"""Describes a VM to the framework."""

from nodeyard.sdk import Connection, DriverError, Instance, State
from nodeyard_qemu.hypervisor import Hypervisor
from nodeyard_qemu.records import LOOPBACK, Flag, Status


def instance(host: Hypervisor, status: Status) -> Instance:
    state, cause = (State.UNKNOWN, host.problem) if host.failure else _state(status)
    return Instance(
        id=status.vm.name,
        tags=status.vm.tags,
        state=state,
        error=DriverError(cause) if cause else None,
        host=host.name,
        cost=status.vm.cost,
        connection=connection(host, status),
    )


def connection(host: Hypervisor, status: Status) -> Connection:
    vm, jump = status.vm, host.location.connection
    details = {
        "accelerator": vm.accelerator,
        "started_from": "snapshot" if Flag.RESUMED in status.flags else "image",
    }
    if vm.network != "bridge":
        details["lease_address"] = vm.lease_address
    if jump and vm.address == LOOPBACK:
        details |= {
            "jump_address": jump.address or "",
            "jump_port": str(jump.port),
            "jump_host_keys": "\n".join(jump.host_keys),
            **({"jump_user": jump.user} if jump.user else {}),
        }
    key = vm.own_key if vm.own_key and Flag.CUSTOMIZED in status.flags else vm.boot_key
    return Connection(
        type="ssh",
        address=vm.address,
        port=vm.port,
        user=vm.user,
        host_keys=(key,),
        details=details,
    )


def _state(status: Status) -> tuple[State, str | None]:
    flags, resumed = status.flags, Flag.RESUMED in status.flags
    has_begun = (Flag.CUSTOMIZED if resumed else Flag.BOOTED) in flags
    if Flag.RUNNING in flags:
        return State.STARTING if resumed and not has_begun else State.RUNNING, None
    if Flag.LAUNCHED not in flags:
        return State.STARTING, None
    if has_begun:
        return State.STOPPED, f"QEMU has ended: {status.log}" if status.log else "it is powered off"
    doing = "resume the snapshot" if resumed else "start the VM"
    return State.FAILED, f"QEMU could not {doing}: {status.log or 'it gave no cause'}"
