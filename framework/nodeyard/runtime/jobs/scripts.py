"""The shell code that starts a job on its node, and that sends it signals."""

import re
import shlex
from functools import cache
from importlib import resources
from signal import Signals

from nodeyard.sdk import Command

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

# The supervisor reads this with `.`. The braces make the shell read all of it before it empties the
# file, which holds the job's variables. Descriptor 8 leads to the process that passes on signals.
_COMMAND = """{{
true >"$1"
echo pid $$ >&8
exec 8>&- {redirection}
{find_env}
{exports}
set -- {argv}
command -v -- "$1" >/dev/null || [ -e "$1" ] || {{
    printf "nodeyard: cannot run '%s': No such file or directory\\n" "$1" >&2
    exit 127
}}
exec {env}"$@"
}}
"""

_SIGNAL = '[ ! -p "$1/control" ] || echo "$2" "$3" 1<>"$1/control"'


@cache
def script(name: str) -> str:
    """Return a script without its comments and indentation, since it is sent for every job."""
    text = resources.files("nodeyard.runtime.jobs").joinpath(name).read_text("utf-8")
    lines = (line.strip() for line in text.splitlines())
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))


def command_file(command: Command, *, merge: bool) -> str:
    """With `merge`, the command's stderr is its stdout."""
    plain = {name: text for name, text in command.env.items() if _VARIABLE.fullmatch(name)}
    # A shell cannot export the other names. `env` can, but `ps` shows its arguments for a moment.
    others = [f"{name}={text}" for name, text in command.env.items() if name not in plain]
    return _COMMAND.format(
        redirection="2>&1" * merge,
        exports="\n".join(f"export {name}={shlex.quote(text)}" for name, text in plain.items()),
        argv=shlex.join(command.argv),
        find_env="nodeyard_env=$(command -v env)" if others else "",
        env=f'"$nodeyard_env" -- {shlex.join(others)} ' if others else "",
    )


def signal_command(directory: str, signal: Signals, *, is_stop: bool) -> Command:
    """Return a command that signals a job. A stop is recorded, unless the job has already ended."""
    order = "stop" if is_stop else "signal"
    return Command(argv=("sh", "-c", _SIGNAL, "sh", directory, order, signal.name[3:]))
