"""The base class for launching instances, listing them and running commands on them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import ClassVar, final

from nodeyard.sdk import ssh_probe
from nodeyard.sdk.capability import Capability, checked_listing
from nodeyard.sdk.errors import DriverError, Unsupported
from nodeyard.sdk.ownership import Owner, node_of
from nodeyard.sdk.process import Command, Process, WindowSize
from nodeyard.sdk.records import Credential, Holder, Instance, LaunchSpec, Listing, Notice, State
from nodeyard.sdk.ssh import SSH
from nodeyard.util.threads import yielding

# The keys are passed as arguments, so the shell never interprets them.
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

    The framework calls `prepare` until it returns True, and then `launch`. When a listing
    shows the instance running, it calls `finish` and then `probe` until each returns True. No
    method should wait for the provider, because the framework handles retries and deadlines.
    """

    group_types: ClassVar[tuple[str, ...]] = ()
    """The group types (`affinity`, `diversity`) that the provider enforces for `spec.group`."""

    probe_before_lease: bool = True
    """Whether a lease waits for one more probe of a warm node, in case the machine has just hung.

    Set it to False if `probe` does not reach the machine, and only reads the `Instance`.
    """

    wants_holder: bool = True
    """Whether `assign` is called, if you override it. Set it from an option that turns it off."""

    @abstractmethod
    def launch(self, spec: LaunchSpec) -> str | Instance:
        """Start an instance that carries `spec.tags`, and return its id without waiting.

        It is called again for the same spec only after it has raised `RateLimited`, which promises
        that nothing was created. Do not resend a request that may have arrived. Return the whole
        `Instance` if you have it, which saves waiting for a listing.
        """

    @abstractmethod
    def list_instances(self) -> Iterable[Instance]:
        """Return every instance that shares the quota, in any state, or raise.

        Never return a partial list, because a missing instance is treated as deleted.
        """

    def list_notices(self) -> Iterable[Notice]:
        """Return which instances the provider will soon take back, and why any have gone.

        It is called after each listing. Keep returning a notice until its instance has been gone
        for some minutes, or until the provider withdraws it.
        """
        return ()

    def zones(self) -> Sequence[str]:
        """Return the zones that accept launches, best first. Called after each listing.

        A lease's nodes all go to one zone. After `NoCapacity`, the framework tries the next.
        """
        return ()

    def prepare(self, spec: LaunchSpec) -> bool:
        """Create the side resources that the launch needs, and return True once they are ready.

        After False it is called again, so it must find what it has already created.
        """
        return True

    def finish(self, spec: LaunchSpec, instance: Instance) -> bool:
        """Do the steps that need a running instance, and return True once they are done.

        After False it is called again, following the next listing.
        """
        return True

    def probe(self, instance: Instance) -> bool:
        """Return True if a job could run on the instance now.

        While it could not yet, return False, or raise a DriverError that says why. If it never
        will, raise a Refusal. It is also called for warm nodes, but never for a node in use.

        By default, a running instance is ready. With an `ssh` connection, a login must also work
        and cloud-init must have ended. If the server has no key, it is enough that sshd answers.
        """
        connection = instance.connection
        if instance.state is not State.RUNNING:
            return False
        if connection is None or connection.type != "ssh":
            return True
        if not connection.address:
            return False
        return ssh_probe.probe(self.ssh(instance), self.context.remaining)

    def execute(self, instance: Instance, command: Command) -> Process:
        """Start a command on the instance and return it. By default it goes through `ssh`."""
        return self.ssh(instance).start(command, self.context.remaining())

    def open_terminal(self, instance: Instance, command: Command, size: WindowSize) -> Process:
        """Like `execute`, but the command runs in a terminal, and all of its output is stdout.

        By default it goes through `ssh`. If you override `execute`, override this too.
        """
        if type(self).execute is not NodeLauncher.execute:
            # A plain login could end up outside whatever `execute` confines a command to.
            raise Unsupported(f"the nodes of provider {self.context.provider} have no terminal")
        return self.ssh(instance).open_terminal(command, size, self.context.remaining())

    def connect(self, instance: Instance, port: int) -> Process:
        """Connect to a TCP port of the instance's `localhost`. By default it goes through `ssh`.

        The result's input and stdout are the two directions. `wait` returns 0 once the other end
        has closed the connection, and raises DriverError if it was refused or broke.
        """
        if instance.connection is None or instance.connection.type != "ssh":
            raise Unsupported(f"the nodes of provider {self.context.provider} cannot forward ports")
        return self.ssh(instance).connect(port, self.context.remaining())

    def spool_directories(self, instance: Instance) -> Sequence[str]:
        """Return where on the instance a job's input and output may wait, best place first.

        A path is absolute, or relative to where commands start. No later holder may be able to
        read it. With none, Nodeyard uses the instance's temporary directories. Raise Unsupported
        if a process cannot outlive the command that started it.
        """
        return ()

    def ssh(self, instance: Instance) -> SSH:
        """Return the SSH login that the server uses. Override this to name an identity file."""
        if instance.connection is None or instance.connection.type != "ssh":
            raise Unsupported(
                f"the nodes of provider {self.context.provider} cannot run commands: "
                "they have no SSH, and its driver has no other way"
            )
        return SSH(instance.connection)

    def assign(self, instance: Instance, holder: Holder) -> None:
        """Learn who gets a ready instance, before the lease becomes active. Must be safe to repeat.

        An instance that may have been assigned never serves another lease.
        """

    def grant(self, instance: Instance, ssh_keys: Sequence[str]) -> None:
        """Authorize these public keys, by default through `execute`. Must be safe to repeat."""
        process = self.execute(instance, Command(argv=("sh", "-c", _ADD_KEYS, "sh", *ssh_keys)))
        status, _, complaint = process.collect(self.context.remaining())
        if status:
            cause = complaint.decode(errors="replace").strip() or f"exit status {status}"
            raise DriverError(f"could not install the SSH keys: {cause}")

    def console(self, instance: Instance) -> str:
        """Return the end of the instance's console log. Nodeyard saves it after a failed boot."""
        raise Unsupported(f"the nodes of provider {self.context.provider} have no console log")

    def credential(self, instance: Instance, lifetime: float) -> Credential:
        """Create a credential for this instance alone, valid for about `lifetime` seconds.

        It must stop working when the instance is deleted.
        """
        raise Unsupported(f"the nodes of provider {self.context.provider} have no credential")

    __last: Mapping[str, Instance] = MappingProxyType({})

    @final
    def observe(self, installation: str) -> Listing:
        """Call `list_instances`, validate the result, and separate this provider's instances."""
        by_id: dict[str, Instance] = {}
        last = self.__last
        with self.driver.call():
            for instance in checked_listing(self.list_instances(), Instance):
                # Paging can repeat an item, but one id with two owners would make deletes unsafe.
                earlier = by_id.get(instance.id)
                if earlier and Owner.of(earlier.tags) != Owner.of(instance.tags):
                    raise TypeError(f"list_instances gave the id {instance.id} to two instances")
                # Reusing the unchanged object avoids holding two copies of a large listing.
                before = last.get(instance.id)
                kept = before if before == instance else instance
                by_id[kept.id] = kept
        self.__last = by_id
        ours: list[Instance] = []
        foreign: list[Instance] = []
        for instance in yielding(by_id.values()):
            is_ours = node_of(instance.tags, installation, self.context.provider) is not None
            (ours if is_ours else foreign).append(instance)
        return Listing(ours=tuple(ours), foreign=tuple(foreign), installation=installation)
