"""The shell round a command in a pod. Kubernetes offers no variables and no signals."""

import os
import shlex
from signal import Signals

from nodeyard.sdk import Command, Rejected

# The command comes as the first line of the input. As arguments it would be part of the URL, which
# proxies limit and the audit log keeps. The first line of the output is the process group, which
# the runtime makes for each session.
#
# A session does not end while its input is backed up, or while a child that was left behind has
# its output. So the shell outlives the command, ends both streams with a mark and the status, and
# takes what input is left. Its own words, such as "Terminated", go nowhere.
_SCRIPT = r"""NODEYARD_NL='
'
IFS= read -r NODEYARD_LINE || exit 125
exec 3>&2 2>/dev/null
trap : HUP INT QUIT TERM USR1 USR2 ALRM PIPE
(exec 2>&3 3>&-; echo $$; eval "$NODEYARD_LINE")
set -- "$1" "$?"
printf '\001%s%03d' "$@"
printf '\001%s%03d' "$@" >&3
cat >/dev/null
exit "$2"
"""
_DIGITS = 3


class Output:
    """One stream of the shell: the command's output, then the mark and the exit status."""

    def __init__(self, token: str) -> None:
        self.status: int | None = None
        self.held = b""
        """What may be the start of the mark."""
        self._mark = b"\x01" + token.encode()

    def feed(self, data: bytes) -> bytes:
        """Return the part of `data` that is surely the command's."""
        if self.status is not None:
            return b""
        own, mark, rest = (self.held + data).partition(self._mark)
        self.held, start = mark + rest, own.rfind(b"\x01")
        if len(rest) >= _DIGITS:
            self.status, self.held = int(rest[:_DIGITS]), b""
        elif not mark and start >= 0 and self._mark.startswith(own[start:]):
            own, self.held = own[:start], own[start:]
        return own


def argv(token: str) -> list[str]:
    return ["sh", "-c", _SCRIPT, "sh", token]


def first_line(command: Command) -> bytes:
    for name in command.env:
        if not (name.isascii() and name.isidentifier()):
            raise Rejected(f"in a pod, {name!r} cannot be the name of a variable")
    exports = "".join(f"export {name}={shlex.quote(text)}; " for name, text in command.env.items())
    # Every line break is inside single quotes.
    line = f"{exports}exec {shlex.join(command.argv)}".replace("\n", "'\"$NODEYARD_NL\"'")
    return os.fsencode(line) + b"\n"


def kill(signal: Signals, group: int) -> list[str]:
    return ["sh", "-c", f"kill -{signal.name.removeprefix('SIG')} -{group}"]
