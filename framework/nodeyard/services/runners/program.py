"""The runner's program on its node: the command that starts it, and what its output says."""

import re
from collections.abc import Sequence

from nodeyard.forges.base import Forge, Registration
from nodeyard.forges.facts import Signs
from nodeyard.sdk import Command
from nodeyard.util.text import printable

_KEPT_CHARACTERS, _QUOTED_CHARACTERS = 4_000, 600

# The variables reach the node on the standard input of a shell. The output is filtered on the node,
# since a server that has restarted no longer knows the secret. The last line carries the exit
# status, so that a child which keeps the pipe open does not keep the job running.
_SCRIPT = """
credential=$NODEYARD_CREDENTIAL secret=$NODEYARD_SECRET file=$1 variable=$2
unset NODEYARD_CREDENTIAL NODEYARD_SECRET
shift 2
[ -z "$file" ] || (umask 077 && rm -f "$file" && printf '%s\\n' "$credential" >"$file") || exit
[ -z "$variable" ] || export "$variable=$credential"
{
    "$@" 2>&1
    printf '\\n%s\\n' "$secret ended $?"
} | (
    while IFS= read -r line; do
        case $line in
        "$secret ended "*) exit "${line##* }" ;;
        *"$secret"*) echo "(a line that held the runner's credential)" ;;
        *) printf '%s\\n' "$line" ;;
        esac
    done
    exit 125
)
"""


def command(forge: Forge, argv: Sequence[str], registration: Registration) -> Command:
    places = forge.credential_file or "", forge.credential_variable or ""
    own = {"NODEYARD_CREDENTIAL": registration.credential, "NODEYARD_SECRET": registration.secret}
    return Command(argv=("sh", "-c", _SCRIPT, "sh", *places, *argv), env={**forge.variables, **own})


class Scanner:
    """Looks for a forge's patterns in output that arrives in pieces."""

    def __init__(self, forge: type[Forge]) -> None:
        self._forge = forge
        self._end = ""
        self.signs = Signs()

    def feed(self, data: bytes) -> None:
        text, before = self._end + data.decode(errors="replace"), self.signs
        self._end = text[-_KEPT_CHARACTERS:]
        self.signs = Signs(
            has_connected=before.has_connected
            or bool(re.search(self._forge.connected_pattern, text)),
            has_build=before.has_build or bool(re.search(self._forge.build_pattern, text)),
            last_lines=printable(" ".join(self._end.split())[-_QUOTED_CHARACTERS:]),
        )
