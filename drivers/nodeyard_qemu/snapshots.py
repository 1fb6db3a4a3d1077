"""Saves a VM that has just booted, so that later VMs can resume from its state.

The first node of a label is the one that is saved. So no VM runs that is not a node.
"""

import asyncio
import dataclasses
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from qemu.qmp import QMPClient, QMPError

from nodeyard.sdk import Command, Connection, Context, DriverError, Rejected
from nodeyard_qemu import guest
from nodeyard_qemu.hypervisor import Hypervisor
from nodeyard_qemu.records import VM
from nodeyard_qemu.shell import script

_STEP_SECONDS = 300.0
_LOGIN_TRIES = 5


class Saver:
    def __init__(
        self, host: Hypervisor, vm: VM, link: Connection, login_file: Path, context: Context
    ) -> None:
        self._host, self._vm, self._link = host, vm, link
        self._login_file, self._context = login_file, context
        self._key = vm.snapshot or ""

    def save(self) -> None:
        """Make the snapshot if the image allows it. Raises Rejected if that spoiled the VM."""
        name = self._vm.name
        if self._run("begin-save", name, self._key) and self._start_customizer():
            try:
                self._through_qmp(save=True)
                # The VM's present keys are in the snapshot. This also proves that copies will work.
                self._run("customize", name)
                self._log_in_with_own_key()
            except (DriverError, OSError, QMPError) as error:
                self._give_up(error)
                raise Rejected(f"it could not be saved as a snapshot: {error}") from None
            self._run("publish", name, self._key)
        self._run("end-save", name)

    def abandon(self) -> None:
        """Let a VM run on after a crash of the server interrupted `save`."""
        self._through_qmp(save=False)
        self._run("end-save", self._vm.name)

    def _start_customizer(self) -> bool:
        ssh = guest.login(self._link, self._login_file)
        try:
            argv = ("python3", "-I", "-c", script("customize.py"))
            guest.run_as_root(ssh, *argv, timeout=_STEP_SECONDS)
        except Rejected as error:
            self._give_up(error)
            return False
        return True

    def _log_in_with_own_key(self) -> None:
        link = dataclasses.replace(self._link, host_keys=(self._vm.own_key or "",))
        for tries_left in reversed(range(_LOGIN_TRIES)):
            try:
                ssh = guest.login(link, self._login_file)
                ssh.start(Command(argv=("true",)), _STEP_SECONDS).collect(_STEP_SECONDS)
            except DriverError:
                if not tries_left:
                    raise
                self._context.clock.sleep(2)  # sshd is restarting
            else:
                return

    def _give_up(self, cause: Exception) -> None:
        # A VM that was deleted meanwhile says nothing about its image. Then this raises.
        self._run("locate", self._vm.name)
        self._run("give-up", self._key, str(cause))
        message = "%s cannot be a snapshot, so VMs like it boot from their image on host %s: %s"
        self._context.log.warning(message, self._vm.name, self._host.name, cause)

    def _through_qmp(self, *, save: bool) -> None:
        with self._host.shell.socket(self._vm.name, "qmp.sock", _STEP_SECONDS) as path:
            asyncio.run(asyncio.wait_for(self._pause_and_continue(path, save), _STEP_SECONDS))

    async def _pause_and_continue(self, path: str, save: bool) -> None:
        async with _connected(path) as qmp:
            if save:
                # Migrating a running VM pauses it at the end, and its copies run at once.
                fastest = {"max-bandwidth": 1 << 40, "downtime-limit": 2_000_000}
                await qmp.execute("migrate-set-parameters", fastest)
                await qmp.execute("migrate", {"uri": "exec:cat > save/state"})
            progress = await _end_of_migration(qmp)
            if save and progress.get("status") != "completed":
                raise DriverError(progress.get("error-desc") or "QEMU could not save its state")
            if save:
                self._run("save-disk", self._vm.name)
            await qmp.execute("cont")

    def _run(self, *arguments: str) -> str:
        return self._host.shell.run(*arguments, timeout=_STEP_SECONDS)


@asynccontextmanager
async def _connected(path: str) -> AsyncIterator[QMPClient]:
    qmp = QMPClient()
    await qmp.connect(path)
    try:
        yield qmp
    finally:
        await qmp.disconnect()


async def _end_of_migration(qmp: QMPClient) -> dict[str, str]:
    while True:
        progress = await qmp.execute("query-migrate")
        assert isinstance(progress, dict)
        if progress.get("status") in (None, "completed", "failed", "cancelled"):
            return progress
        await asyncio.sleep(0.1)
