"""A provider's hosts: those in the config, and those that left it but still have its VMs."""

import threading
from concurrent.futures import ThreadPoolExecutor

from nodeyard.sdk import Context, LaunchSpec, NoCapacity, NotFound, Owner, Rejected
from nodeyard_qemu.hypervisor import SURVEY_SECONDS, Hypervisor, surveys_directory
from nodeyard_qemu.options import MOST_HOSTS, QemuOptions
from nodeyard_qemu.records import Status, Survey


class Hypervisors:
    def __init__(self, options: QemuOptions, context: Context) -> None:
        self.configured = {
            each.name: Hypervisor(each, options, context) for each in options.locations()
        }
        self._options, self._context = options, context
        self._removed: list[Hypervisor] | None = None
        self._lock = threading.Lock()

    def all(self) -> list[Hypervisor]:
        with self._lock:
            if self._removed is None:
                self._removed = self._read_surveys()
            return [*self.configured.values(), *self._removed]

    def refresh(self) -> None:
        timeout, hosts = min(self._context.remaining(), SURVEY_SECONDS), self.all()
        with ThreadPoolExecutor(MOST_HOSTS) as pool:
            list(pool.map(lambda host: host.refresh(timeout), hosts))
        with self._lock:
            for host in list(self._removed or ()):
                owners = (Owner.of(each.vm.tags) for each in host.survey.vms.values())
                if not any(each and each.provider == self._context.provider for each in owners):
                    host.file.unlink(missing_ok=True)
                    self._removed = [each for each in self._removed or () if each is not host]

    def is_removed(self, host: Hypervisor) -> bool:
        return self.configured.get(host.name) is not host

    def for_launch(self, spec: LaunchSpec) -> Hypervisor:
        if (host := self.configured.get(spec.host or "")) is None:
            raise NoCapacity(f"there is no host {spec.host}")
        if host.problem:
            raise (NoCapacity if host.failure else Rejected)(host.problem)
        return host

    def find(self, name: str) -> tuple[Hypervisor, Status]:
        """Return a VM as the last listing showed it."""
        for host in self.all():
            if status := host.survey.vms.get(name):
                return host, status
        raise NotFound(f"there is no VM {name}")

    def _read_surveys(self) -> list[Hypervisor]:
        """Load what the hosts last reported, and return the hosts that have left the config."""
        by_id = {host.location.id: host for host in self.configured.values()}
        removed: list[Hypervisor] = []
        for file in sorted(surveys_directory(self._context).glob("*.json")):
            survey = Survey.model_validate_json(file.read_bytes())
            if (host := by_id.get(survey.location.id)) is None:
                host = Hypervisor(survey.location, self._options, self._context)
                if host.name in {each.name for each in (*by_id.values(), *removed)}:
                    host.name += f".{survey.location.id[:8]}"
                removed.append(host)
            host.survey = survey
        return removed
