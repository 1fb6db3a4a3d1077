"""Making instances, and finding them again."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import ClassVar, final

from nodeyard.sdk.capability import Capability, checked_listing
from nodeyard.sdk.errors import DriverError, Unsupported
from nodeyard.sdk.ownership import Owner, node_of
from nodeyard.sdk.process import Command, Process
from nodeyard.sdk.records import Credential, Instance, LaunchSpec, Listing, State
from nodeyard.sdk.ssh import SSH

_PROBE_SECONDS = 5.0

# The keys are arguments, so they stay text.
_ADD_KEYS = """
set -e
umask 077
mkdir -p "$HOME/.ssh"
file=$HOME/.ssh/authorized_keys
touch "$file"
[ -z "$(tail -c 1 "$file")" ] || echo >> "$file"
for key; do grep -qxF -e "$key" "$file" || printf '%s\\n' "$key" >> "$file"; done
"""


class NodeLauncher(Capability, ABC):
    """Starts instances and lists them.

    The framework calls `prepare` until it returns True and `launch` once. When a listing shows
    the instance running, it calls `finish` and then `probe` until each returns True. No method
    waits for the provider to get on: the framework owns retries and deadlines.
    """

    group_types: ClassVar[tuple[str, ...]] = ()
    """Which of `affinity` and `diversity` the provider keeps by itself, given `spec.group`."""

    @abstractmethod
    def launch(self, spec: LaunchSpec) -> str | Instance:
        """Start an instance that carries `spec.tags`, and return its id without waiting.

        Called at most once for a spec, so do not repeat a request that may have arrived.
        Return the whole `Instance` if it is known, which saves waiting for a listing.
        """

    @abstractmethod
    def list_instances(self) -> Iterable[Instance]:
        """Return every instance that shares the quota, in any state, or raise.

        An instance that is left out is taken for gone, so never return a part.
        """

    def zones(self) -> Sequence[str]:
        """Name the zones that can be launched in, best first. Called after each listing.

        The framework keeps a lease's nodes in one, and goes on to the next after `NoCapacity`.
        """
        return ()

    def prepare(self, spec: LaunchSpec) -> bool:
        """Make the side resources that the launch needs. Repeatable; True when done."""
        return True

    def finish(self, spec: LaunchSpec, instance: Instance) -> bool:
        """Do what needs a running instance, such as adding an address. Repeatable."""
        return True

    def probe(self, instance: Instance) -> bool:
        """Say whether a holder could use the instance now.

        By default a running instance is ready, once SSH answers if its connection is `ssh`.
        """
        connection = instance.connection
        if instance.state is not State.RUNNING:
            return False
        if connection is None or connection.type != "ssh":
            return True
        if not connection.address:
            return False
        timeout = min(self.context.remaining(), _PROBE_SECONDS)
        if "jump_address" in connection.details:
            # It cannot be dialled from here. An error says why it is not ready.
            login = self.ssh(instance).start(Command(argv=("true",)), self.context.remaining())
            return login.collect(self.context.remaining())[0] == 0
        try:
            with socket.create_connection(
                (connection.address, connection.port or 22), timeout
            ) as peer:
                # RFC 4253 lets a server send other lines before its version.
                return any(line.startswith(b"SSH-") for line in peer.recv(4096).splitlines())
        except OSError:
            return False

    def execute(self, instance: Instance, command: Command) -> Process:
        """Start a command on the instance. By default it goes through `ssh`."""
        return self.ssh(instance).start(command, self.context.remaining())

    def ssh(self, instance: Instance) -> SSH:
        """Say how the server logs in. Override it to name an identity file."""
        if instance.connection is None or instance.connection.type != "ssh":
            raise Unsupported(
                f"the nodes of provider {self.context.provider} cannot run commands: "
                "they have no SSH, and its driver has no other way"
            )
        return SSH(instance.connection)

    def grant(self, instance: Instance, ssh_keys: Sequence[str]) -> None:
        """Let the holders of these public keys log in. Repeatable. By default uses `execute`."""
        process = self.execute(instance, Command(argv=("sh", "-c", _ADD_KEYS, "sh", *ssh_keys)))
        status, _, complaint = process.collect(self.context.remaining())
        if status:
            cause = complaint.decode(errors="replace").strip() or f"exit status {status}"
            raise DriverError(f"could not install the SSH keys: {cause}")

    def console(self, instance: Instance) -> str:
        """Return the end of the instance's console log. After a failed boot it is kept."""
        raise Unsupported(f"the nodes of provider {self.context.provider} have no console log")

    def credential(self, instance: Instance, lifetime: float) -> Credential:
        """Make a secret for this instance alone, to last about `lifetime` seconds.

        It must stop working when the instance is deleted.
        """
        raise Unsupported(f"the nodes of provider {self.context.provider} have no credential")

    __last: Mapping[str, Instance] = MappingProxyType({})

    @final
    def observe(self, installation: str) -> Listing:
        """List the instances, check the answer, and split this provider's from the rest."""
        by_id: dict[str, Instance] = {}
        last = self.__last
        with self.driver.call():
            for instance in checked_listing(self.list_instances(), Instance):
                # Paging can repeat an item; one id with two owners makes deleting unsafe.
                earlier = by_id.get(instance.id)
                if earlier and Owner.of(earlier.tags) != Owner.of(instance.tags):
                    raise TypeError(f"list_instances gave the id {instance.id} to two instances")
                # Keeping the old object spares a second copy of a large fleet.
                before = last.get(instance.id)
                kept = before if before == instance else instance
                by_id[kept.id] = kept
        self.__last = by_id
        ours: list[Instance] = []
        foreign: list[Instance] = []
        for instance in by_id.values():
            is_ours = node_of(instance.tags, installation, self.context.provider) is not None
            (ours if is_ours else foreign).append(instance)
        return Listing(ours=tuple(ours), foreign=tuple(foreign), installation=installation)
