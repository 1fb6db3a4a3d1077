"""One host, and the last that is known of it."""

import itertools
import math
import os
import random
import tempfile
from pathlib import Path

from nodeyard.sdk import Context, DriverError
from nodeyard_qemu import tasks
from nodeyard_qemu.options import GIB, QemuOptions
from nodeyard_qemu.records import VM, Hardware, Location, Status, Survey
from nodeyard_qemu.shell import Shell

SURVEY_SECONDS = 30.0
_RETRY_SECONDS = 5.0
# Below the ports that Linux gives to outgoing connections.
_PORTS = range(28_000, 30_000)


class Hypervisor:
    def __init__(self, location: Location, options: QemuOptions, context: Context) -> None:
        self.location, self.name = location, location.name
        self.shell = Shell(location, options.identity_file, context.state_dir)
        self.survey = Survey(location=location)
        self.failure: str | None = None
        """Why the last survey failed, if it did."""
        self.has_answered = False
        """Until it has, another replica may have launched VMs that `survey` lacks."""
        self.file = surveys_directory(context) / f"{location.id}.json"
        self._network = "bridge" if options.bridge else options.network
        self._context = context
        self._hardware: Hardware | None = None
        self._retry_at = -math.inf
        self._ports = itertools.cycle(random.sample(_PORTS, len(_PORTS)))

    @property
    def problem(self) -> str | None:
        """Why the host cannot take a new VM, or None if it can."""
        if self.failure:
            return f"host {self.name} is down: {self.failure}"
        if self._hardware and self._hardware.problem:
            return f"host {self.name} cannot run VMs: {self._hardware.problem}"
        return None

    def run(self, *arguments: str) -> str:
        return self.shell.run(*arguments, timeout=self._context.remaining())

    def hardware(self, timeout: float) -> Hardware:
        """Return what the host has. A problem is looked at again, since it may have been fixed."""
        if self._hardware is None or self._hardware.problem:
            lines = self.shell.run("inspect", self._network, timeout=timeout).splitlines()
            found = Hardware.model_validate(dict(line.partition(" ")[::2] for line in lines))
            if not found.problem:
                how = "KVM" if found.accelerator == "kvm" else "emulation, since it has no KVM"
                self._context.log.info("host %s runs its VMs with %s", self.name, how)
            self._hardware = found
        return self._hardware

    def refresh(self, timeout: float) -> None:
        """Survey the host. If it is down, try it in the background, so that nothing waits."""
        if not self.failure:
            self._survey(timeout)
        elif (now := self._context.clock.monotonic()) >= self._retry_at:
            self._retry_at = now + _RETRY_SECONDS
            tasks.poll(self._context, ("survey", self), lambda: self._survey(SURVEY_SECONDS))

    def unused_port(self) -> int:
        survey = self.survey
        taken = survey.busy_ports | {each.vm.port for each in survey.vms.values()}
        return next(
            port for port in itertools.islice(self._ports, len(_PORTS)) if port not in taken
        )

    def remember(self, survey: Survey) -> None:
        previous, self.survey = self.survey, survey
        if previous.model_dump() != survey.model_dump():
            self.file.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self.file.parent, delete=False) as draft:
                print(survey.model_dump_json(), file=draft, flush=True)
                os.fsync(draft.fileno())
            os.replace(draft.name, self.file)

    def _survey(self, timeout: float) -> None:
        began = (clock := self._context.clock).monotonic()
        try:
            hardware = self.hardware(timeout)
            disk, ports, *lines = self.shell.run("survey", timeout=timeout).splitlines()
            vms = [_status(*line.split("\t")) for line in lines]
            survey = Survey(
                location=self.location,
                hardware=hardware,
                disk=int(disk) * 1024 // GIB * GIB,  # rounded, or it would change all the time
                vms={each.vm.name: each for each in vms},
                busy_ports=frozenset(int(port, 16) for port in ports.split()),
            )
        except (DriverError, TimeoutError, ValueError) as error:
            if timeout < SURVEY_SECONDS and clock.monotonic() >= began + timeout:
                raise TimeoutError("the listing passed its deadline") from None
            self.failure, self._hardware = str(error), None
            return
        self.remember(survey)
        self.failure, self.has_answered = None, True


def surveys_directory(context: Context) -> Path:
    return context.state_dir / "surveys" / context.provider


def _status(flags: str, log: str, record: str) -> Status:
    return Status(vm=VM.model_validate_json(record), flags=flags.split(), log=log.strip())
