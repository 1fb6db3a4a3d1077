"""The calls to one machine. remote.sh is their other half."""

import shlex
from collections.abc import Sequence
from functools import cache
from importlib import resources

from pydantic import ValidationError

from nodeyard.sdk import SSH, Command, DriverError, Process, Rejected
from nodeyard_static.claims import Claim, Marker, Place
from nodeyard_static.options import StaticOptions


class ScriptFailed(DriverError):
    """The machine answered, and could not do it."""


@cache
def _script(name: str) -> str:
    return resources.files("nodeyard_static").joinpath(name).read_text("utf-8")


class Remote:
    def __init__(self, place: Place, options: StaticOptions) -> None:
        self._place = place
        self._options = options
        self._ssh = SSH(
            place.connection,
            identity_file=options.identity_file,
            connect_timeout=options.connect_timeout,
        )

    def survey(self, timeout: float) -> tuple[list[Marker | None], str | None]:
        """Return a marker for each taken slot (None if unreadable), and why it is unhealthy."""
        output, complaint = self._run(
            self._place, timeout, "survey", self._options.health_check or ""
        )
        return [_parse(line) for line in output.splitlines()], complaint

    def claim(self, claim: Claim, slots: int, timeout: float) -> None:
        facts = (claim.name, claim.marker.model_dump_json(), str(claim.marker.mark), str(slots))
        health_check = self._options.health_check or ""
        self._do(claim, timeout, "claim", health_check, *facts, _script("enter.sh"))

    def grant(self, claim: Claim, ssh_keys: Sequence[str], timeout: float) -> None:
        keys = (" ".join(line.split()[:2]) for line in ssh_keys)
        self._do(claim, timeout, "grant", claim.name, *keys)

    def clean(self, claim: Claim) -> None:
        timeout, cleanup = self._options.cleanup_timeout, self._options.cleanup or ""
        self._do(claim, timeout, "clean", claim.name, str(claim.marker.mark), cleanup)

    def start(self, claim: Claim, command: Command, timeout: float) -> Process:
        for name in command.env:
            if not (name.isascii() and name.isidentifier()):
                raise Rejected(f"over SSH, {name!r} cannot be the name of a variable")
        exports = (f"export {name}={shlex.quote(value)}" for name, value in command.env.items())
        enter = ("sh", f"{self._place.directory}/enter", str(claim.marker.mark))
        entering = Command(
            argv=(*enter, *command.argv), env={"NODEYARD_EXPORTS": "; ".join(exports)}
        )
        return self._ssh.start(entering, timeout)

    def _do(self, claim: Claim, timeout: float, verb: str, *arguments: str) -> None:
        # The claim's own place: its keys are in the file that the config named at the time.
        if complaint := self._run(claim.place, timeout, verb, *arguments)[1]:
            raise ScriptFailed(complaint)

    def _run(
        self, place: Place, timeout: float, verb: str, *arguments: str
    ) -> tuple[bytes, str | None]:
        script = ("sh", "-c", _script("remote.sh"), "sh")
        argv = (*script, verb, place.directory, place.authorized_keys, *arguments)
        # Time to connect, to a jump host too, and then to log in.
        login = min(timeout, 3 * self._options.connect_timeout)
        process = self._ssh.start(Command(argv=argv), login)
        try:
            status, output, errors = process.collect(timeout)
        except TimeoutError as error:
            raise ScriptFailed(f"{verb}: {error}") from None
        complaint = errors.decode(errors="replace").strip()[-500:] or f"exit status {status}"
        return output, complaint if status else None


def _parse(line: bytes) -> Marker | None:
    try:
        return Marker.model_validate_json(line)
    except ValidationError:
        return None
