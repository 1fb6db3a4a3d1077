"""The operations that the driver runs on one machine over SSH. remote.sh implements them."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import resources

from pydantic import ValidationError

from nodeyard.sdk import SSH, Command, DriverError, Rejected
from nodeyard_static.claims import Claim, Marker, Place
from nodeyard_static.options import StaticOptions

_LEFTOVERS = b"leftovers"

# A command that never began must get no exit status. Killing its session makes `SSH` raise.
_ENTER = """
[ -e "$1/nodes/$2/marks" ] && [ -r "$1/enter" ] || {
    echo "nodeyard: this node's directory is gone from the machine" >&2
    kill -s KILL 0
}
enter=$1/enter
shift 2
exec sh "$enter" "$@"
"""


class ScriptFailed(DriverError):
    """The machine was reached, but the script failed on it."""


@dataclass(frozen=True, slots=True)
class Report:
    """A machine's answer to a check."""

    markers: dict[str, Marker | None]
    """The marker of each node that takes a slot, by name. It is None if it cannot be read."""
    leftovers: int
    """How many nodes have left files that the user could not remove."""
    problem: str | None


@cache
def _script(name: str) -> str:
    return resources.files("nodeyard_static").joinpath(name).read_text("utf-8")


class Remote:
    def __init__(self, place: Place, options: StaticOptions) -> None:
        self._place = place
        self._options = options
        login = partial(
            SSH,
            place.connection,
            identity_file=options.identity_file,
            connect_timeout=options.connect_timeout,
        )
        self.ssh = login(reuse=True)
        # A check must find out whether the machine still accepts logins.
        self._fresh_ssh = login()

    def survey(self, held: Sequence[str], timeout: float) -> Report:
        """Check the machine. `held` names the nodes that it should have."""
        health_check = self._options.health_check or ""
        output, failure = self._run(self._place, timeout, "survey", health_check, *held)
        nodes = re.findall(rb"^node (\S*) (.*)", output, re.MULTILINE)
        markers = {name.decode(errors="replace"): _parse(marker) for name, marker in nodes}
        return Report(markers, output.splitlines().count(_LEFTOVERS), failure)

    def claim(self, claim: Claim, slots: int, timeout: float) -> None:
        facts = (claim.name, claim.marker.model_dump_json(), str(claim.marker.mark), str(slots))
        health_check = self._options.health_check or ""
        scripts = map(_script, ("enter.sh", "environment.sh", "profile.sh", "ssh.sh"))
        self._do(claim, timeout, "claim", health_check, *facts, *scripts)

    def set_up(self, claim: Claim) -> None:
        if command := self._options.setup:
            self._do(claim, self._options.setup_timeout, "set_up", claim.name, command)

    def grant(self, claim: Claim, ssh_keys: Sequence[str], timeout: float) -> None:
        keys = (" ".join(line.split()[:2]) for line in ssh_keys)
        self._do(claim, timeout, "grant", claim.name, *keys)

    def clean(self, claim: Claim) -> bool:
        """Free the node's slot. Return whether the node has left files that cannot be removed."""
        timeout, cleanup = self._options.cleanup_timeout, self._options.cleanup or ""
        output = self._do(claim, timeout, "clean", claim.name, str(claim.marker.mark), cleanup)
        return _LEFTOVERS in output.splitlines()

    def in_node(self, claim: Claim, command: Command) -> Command:
        """Return a command for the machine, which runs `command` inside the node."""
        for name in command.env:
            if not (name.isascii() and name.isidentifier()):
                raise Rejected(f"over SSH, {name!r} cannot be the name of a variable")
        exports = (f"export {name}={shlex.quote(value)}" for name, value in command.env.items())
        node = (self._place.directory, claim.name, str(claim.marker.mark))
        return Command(
            argv=("sh", "-c", _ENTER, "sh", *node, *command.argv),
            env={"NODEYARD_EXPORTS": "; ".join(exports)},
        )

    def _do(self, claim: Claim, timeout: float, verb: str, *arguments: str) -> bytes:
        # Use the claim's stored place: its keys are in the file that the config named back then.
        output, failure = self._run(claim.place, timeout, verb, *arguments)
        if failure:
            raise ScriptFailed(failure)
        return output

    def _run(
        self, place: Place, timeout: float, verb: str, *arguments: str
    ) -> tuple[bytes, str | None]:
        script = ("sh", "-c", _script("removal.sh") + _script("remote.sh"), "sh")
        argv = (*script, verb, place.directory, place.authorized_keys, *arguments)
        # Allow time to connect to a jump host, to connect to the machine, and to log in.
        login = min(timeout, 3 * self._options.connect_timeout)
        ssh = self._fresh_ssh if verb == "survey" else self.ssh
        process = ssh.start(Command(argv=argv), login)
        try:
            status, output, errors = process.collect(timeout)
        except TimeoutError as error:
            raise ScriptFailed(f"{verb}: {error}") from None
        failure = errors.decode(errors="replace").strip()[-500:] or f"exit status {status}"
        return output, failure if status else None


def _parse(line: bytes) -> Marker | None:
    try:
        return Marker.model_validate_json(line)
    except ValidationError:
        return None
