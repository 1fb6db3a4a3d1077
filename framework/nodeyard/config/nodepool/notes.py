"""The notes that tell the user what the import left out, and what now works differently."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from nodeyard.config.errors import Problem
from nodeyard.util.text import listed

_SHOWN = 12
# Why each key that the import does not read is left out.
_REASONS = {
    "zookeeper-servers zookeeper-tls zookeeper-timeout": "Nodeyard has a `store` of its own",
    "webapp": "the API and the web page are at `listen`",
    "images-dir build-log-dir build-log-retention": "images and their logs are in `state-dir`",
    "delete-after-upload keep-formats": "Nodeyard decides which built files stay",
    "elements-dir release env-vars build-timeout": "no build that was imported uses it",
    "rebuild-age": "the image is paused, or has no build",
    "max-hold-age": "each hold is given its own length",
    "python-path shell-type": "it is a hint for Zuul, which a node's connection does not carry",
    "node-attributes": "a node has no attributes for its holder",
    "console-log": "`nodeyard node console` shows logs, also those of failed boots",
    "clean-floating-ips port-cleanup-interval": "Nodeyard cleans up only what it created",
    "nodepool-id": "Nodeyard marks what it makes with its installation's id",
    "hostname-format image-name-format": "Nodeyard chooses the names",
    "post-upload-hook": "an image's `check` runs on a node instead, and needs another command",
    "ignore-provider-quota": "a provider's quota always counts",
    "meta metadata": "an uploaded image cannot be given properties",
    "dynamic-instance-properties dynamic-labels dynamic-tags": (
        "of a lease's details, only its id and tenant can reach the instance, with `tag-holders`"
    ),
    "object-storage import-method image-format image-import-timeout": (
        "images are written directly to EBS snapshots"
    ),
    "extra-resources default-label-extra-resources": (
        "Nodepool only counted these, while a label's `resources` are requested for its pod"
    ),
    "username password api-key auth-url project-id project-name image-type api-timeout": (
        "here it belongs in clouds.yaml"
    ),
    "cron targets gearman-servers zmq-publishers script-dir images ready-script": (
        "it is from before Nodepool 3"
    ),
}
_BY_KEY = {key: reason for keys, reason in _REASONS.items() for key in keys.split()}


def reason_for(key: str) -> str:
    return _BY_KEY.get(key, "it has no counterpart here")


@dataclass(frozen=True, slots=True)
class Note:
    line: int
    steps: tuple[str, ...]
    """The path to the value, as `.key` for a mapping and `[name]` for a list."""
    cause: str
    """The message. It quotes only names, because any other value may be a secret."""

    @property
    def path(self) -> str:
        return _path(self.steps)


def grouped(file: Path, notes: Iterable[Note]) -> Iterator[Problem]:
    """Merge the notes that say the same thing about the same key of several entries."""
    groups: dict[tuple[str, ...], list[Note]] = {}
    for note in notes:
        keys = (step if step.startswith(".") else "" for step in note.steps)
        groups.setdefault((note.cause, *keys), []).append(note)
    for group in groups.values():
        columns = [list(dict.fromkeys(c)) for c in zip(*(n.steps for n in group), strict=True)]
        steps = [column[0] if len(column) == 1 else "[*]" for column in columns]
        if steps[-1:] == ["[*]"]:
            steps[-1] = f"[{listed((step[1:-1] for step in columns[-1]), _SHOWN)}]"
        first, *rest = sorted({note.line for note in group})
        cause = f"{_path(steps)}: {group[0].cause}" if steps else group[0].cause
        if rest:
            cause += f" (also line{'s' * (len(rest) > 1)} {listed(map(str, rest), _SHOWN)})"
        yield Problem(file, first, cause)


def _path(steps: Iterable[str]) -> str:
    return "".join(steps).removeprefix(".")
