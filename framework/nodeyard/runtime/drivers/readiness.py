"""Runs the driver's probe and the label's `ready-command` on a node that is launching."""

from nodeyard.runtime.drivers.sanitizer import Sanitizer
from nodeyard.sdk import AuthFailed, Command, DriverError, Instance, NodeLauncher, Unsupported
from nodeyard.sdk.errors import DefaultKeysRefused


def check(
    launcher: NodeLauncher,
    instance: Instance,
    sanitizer: Sanitizer,
    *,
    probe: bool,
    command: str | None,
) -> bool:
    """Answer as `NodeLauncher.probe` does, for the probe and then the command."""
    if command is None:
        return not probe or bool(launcher.probe(instance))
    try:
        if probe and not launcher.probe(instance):
            return False
    except DefaultKeysRefused as error:
        # The engine would call the node ready in the end, although the command has never run.
        raise DriverError(str(error)) from None
    try:
        process = launcher.execute(instance, Command(argv=("sh", "-c", command)))
        status, stdout, stderr = process.collect(launcher.context.remaining())
    except Unsupported as error:
        raise Unsupported(f"its label has a ready-command, but {error}") from None
    except AuthFailed as error:  # the machine may still be installing the key
        raise DriverError(f"its ready-command cannot run: {error}") from None
    except TimeoutError:
        raise DriverError("its ready-command did not end within call-timeout") from None
    if status:
        output = sanitizer.output(stdout + stderr)
        raise DriverError(f"its ready-command exited with {status}; its output was: {output}")
    return True
