"""The shell script that wraps a pod's command, because exec supports no variables or signals."""

import os
import shlex
from collections.abc import Sequence
from signal import Signals

from nodeyard.sdk import Command, Rejected, WindowSize

# The command is sent as the first line of input. As arguments it would be in the URL, which proxies
# limit and the audit log keeps. The first line of output is the session's process group.
#
# The script's arguments are the end mark's token and the possible working directories. An existing
# directory is preferred to a new one, so that all of a node's commands use the same.
#
# A session stays open while it has unread input, or while a leftover child holds its output. So the
# shell outlives the command, ends both streams with a mark and the exit status, and reads the
# remaining input. The shell's own messages, such as "Terminated", are discarded.
_READ = """NODEYARD_NL='
'
IFS= read -r NODEYARD_LINE || exit 125
"""
_RUN = r"""
nodeyard_enter() {
    shift
    for NODEYARD_DIR; do
        if [ -d "$NODEYARD_DIR" ]; then cd "$NODEYARD_DIR"; return; fi
    done
    for NODEYARD_DIR; do
        if mkdir -p "$NODEYARD_DIR" 2>/dev/null; then cd "$NODEYARD_DIR"; return; fi
    done
    echo "mkdir can make no working directory; it tried $*" >&2
    return 1
}
[ $# -eq 1 ] || [ "$PWD" != / ] || nodeyard_enter "$@" || exit 125
exec 3>&2 2>/dev/null
trap : HUP INT QUIT ABRT ALRM TERM USR1 USR2 PIPE
(exec 2>&3 3>&-; echo $$; eval "$NODEYARD_LINE")
set -- "$1" "$?"
printf '\001%s%03d' "$@"
"""
_FINISH = r"""printf '\001%s%03d' "$@" >&3
cat >/dev/null
exit "$2"
"""
# A terminal must neither echo nor edit the line, so the script first says that it is in raw mode.
_READ_FROM_TERMINAL = f"""NODEYARD_MODES=$(stty -g) && stty raw -echo || exit 125
echo $$
{_READ}stty "$NODEYARD_MODES"
trap : TSTP
"""
_DIGITS = 3


class Output:
    """Parses one stream of the script: the command's output, then the mark and the exit status."""

    def __init__(self, token: str) -> None:
        self.status: int | None = None
        self.held = b""
        """Output that is held back because it may be the start of the mark."""
        self._mark = b"\x01" + token.encode()

    def feed(self, data: bytes) -> bytes:
        """Return the part of `data` that is certain to be the command's own output."""
        if self.status is not None:
            return b""
        own, mark, rest = (self.held + data).partition(self._mark)
        self.held, start = mark + rest, own.rfind(b"\x01")
        if len(rest) >= _DIGITS:
            self.status, self.held = int(rest[:_DIGITS]), b""
        elif not mark and start >= 0 and self._mark.startswith(own[start:]):
            own, self.held = own[:start], own[start:]
        return own


def argv(token: str, directories: Sequence[str] = (), size: WindowSize | None = None) -> list[str]:
    """Return the wrapper's command line. It enters one of `directories` if it starts in `/`."""
    script = _READ + _RUN + _FINISH
    if size:  # the size is also sent as a message, but that may arrive after the command starts
        script = f"{_READ_FROM_TERMINAL}stty rows {size.rows} cols {size.columns}{_RUN}"
    return ["sh", "-c", script, "sh", token, *directories]


def first_line(command: Command) -> bytes:
    for name in command.env:
        if not (name.isascii() and name.isidentifier()):
            raise Rejected(f"in a pod, {name!r} cannot be the name of a variable")
    exports = "".join(f"export {name}={shlex.quote(text)}; " for name, text in command.env.items())
    # Every line break is inside single quotes.
    line = f"{exports}exec {shlex.join(command.argv)}".replace("\n", "'\"$NODEYARD_NL\"'")
    return os.fsencode(line) + b"\n"


def kill(signal: Signals, group: int) -> list[str]:
    """Return a command that signals a process group, and prints a line only if that worked."""
    return ["sh", "-c", f"kill -{signal.name.removeprefix('SIG')} -{group} && echo sent"]
