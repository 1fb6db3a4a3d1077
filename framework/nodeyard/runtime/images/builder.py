"""Work on the server's own machine: building images, and removing their files."""

import os
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from signal import SIGKILL, SIGTERM

from nodeyard.engine.state.calls import AnyCall, Build, ImageFile, LocalCall
from nodeyard.runtime.images.files import ImageFiles
from nodeyard.sdk import Clock, DriverError
from nodeyard.util.disk_formats import BadImage
from nodeyard.util.text import printable
from nodeyard.util.units import format_duration

_GRACE_SECONDS = 60
_QUOTED_BYTES = 600
# The server holds the other end of stdin, so the build is stopped even if the server crashes.
_WRAPPER = """
exec 3<&0 </dev/null
(read -r _ <&3; kill -s TERM 0) &
exec sh -c "$1" 3<&-
"""


class Builder:
    def __init__(
        self, files: ImageFiles, directory: Path, clock: Clock, redact: Callable[[str], str]
    ) -> None:
        self._files, self._directory, self._clock, self._redact = files, directory, clock, redact

    def perform(self, call: AnyCall) -> ImageFile | DriverError | None:
        assert isinstance(call, LocalCall)
        if not isinstance(call, Build):
            self._files.discard(call.folder)
            return None
        try:
            return self._build(call)
        except DriverError as error:
            return error
        except OSError as error:
            return DriverError(f"its build could not be run: {error}")

    def _build(self, call: Build) -> ImageFile:
        image, _, number = call.version.partition(":")
        output = self._files.path(self._files.new_folder(call.folder))
        log = self._files.log_of(image)
        env = {name: text for name, text in os.environ.items() if name != "NODEYARD_TOKEN"}
        env |= {
            "NODEYARD_OUTPUT": str(output),
            "NODEYARD_IMAGE": image,
            "NODEYARD_VERSION": number,
            "NODEYARD_FORMAT": call.format,
        }
        with (
            log.open("wb") as written,
            subprocess.Popen(
                ["sh", "-c", _WRAPPER, "build", call.command],
                cwd=self._directory,
                env=env,
                stdin=subprocess.PIPE,
                stdout=written,
                stderr=written,
                start_new_session=True,
            ) as process,
        ):
            failure = self._wait(process, call)
        if failure:
            raise DriverError(f"its build {failure}; {log} ends with: {self._tail(log)}")
        # diskimage-builder adds the format to the name that it is given.
        if not output.exists() and (named := output.with_suffix(f".{call.format}")).exists():
            named.rename(output)
        try:
            return self._files.checked(call.folder, call.format)
        except BadImage as error:
            raise DriverError(f"its build's output file $NODEYARD_OUTPUT {error}") from None

    def _wait(self, process: "subprocess.Popen[bytes]", call: Build) -> str | None:
        deadline = self._clock.monotonic() + call.timeout
        while not call.cancelled and self._clock.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                status = process.wait(0.2)
                return f"ended with the status {status}" if status else None
        # A builder needs time to unmount its disks and delete its machines.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, SIGTERM)
            # The shell exits at once, so wait for the whole process group.
            for _ in range(_GRACE_SECONDS * 5):
                time.sleep(0.2)
                process.poll()
                os.killpg(process.pid, 0)
            os.killpg(process.pid, SIGKILL)
        return "was cancelled" if call.cancelled else f"took over {format_duration(call.timeout)}"

    def _tail(self, log: Path) -> str:
        with log.open("rb") as file:
            # Read far more than is shown, so that no secret is cut in two before it is redacted.
            file.seek(max(log.stat().st_size - 100 * _QUOTED_BYTES, 0))
            text = self._redact(file.read().decode(errors="replace"))
        return printable(" ".join(text.split())[-_QUOTED_BYTES:]) or "nothing"
