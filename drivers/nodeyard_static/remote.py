"""The calls to one machine. remote.sh is their other half."""

import hashlib
from collections.abc import Sequence
from functools import cache
from importlib import resources

from pydantic import ValidationError

from nodeyard.sdk import SSH, Command, DriverError, Process
from nodeyard_static.claims import LEAST_MARK, Marker, Place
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
        output, complaint = self._run(timeout, "survey", self._options.health_check or "")
        return [_parse(line) for line in output.splitlines()], complaint

    def claim(self, marker: Marker, slots: int, timeout: float) -> None:
        facts = (marker.name, marker.model_dump_json(), str(marker.mark), str(slots))
        self._do(timeout, "claim", self._options.health_check or "", *facts, _script("enter.sh"))

    def grant(self, marker: Marker, ssh_keys: Sequence[str], timeout: float) -> None:
        pairs = []
        for line in ssh_keys:
            key = " ".join(line.split()[:2])
            # sshd knows a session only by its key, so one key has one mark on a machine.
            digest = hashlib.sha256(f"{self._place.key} {key}".encode())
            pairs += [str(LEAST_MARK + int(digest.hexdigest(), 16) % LEAST_MARK), key]
        self._do(timeout, "grant", marker.name, *pairs)

    def clean(self, marker: Marker) -> None:
        timeout, cleanup = self._options.cleanup_timeout, self._options.cleanup or ""
        self._do(timeout, "clean", marker.name, str(marker.mark), cleanup)

    def start(self, marker: Marker, command: Command, timeout: float) -> Process:
        enter = ("sh", f"{self._place.directory}/enter", str(marker.mark))
        return self._ssh.start(Command(argv=(*enter, *command.argv), env=command.env), timeout)

    def _do(self, timeout: float, verb: str, *arguments: str) -> None:
        if complaint := self._run(timeout, verb, *arguments)[1]:
            raise ScriptFailed(complaint)

    def _run(self, timeout: float, verb: str, *arguments: str) -> tuple[bytes, str | None]:
        place = self._place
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
