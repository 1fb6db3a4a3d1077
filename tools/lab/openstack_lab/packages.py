"""Debian's packages: libraries are installed, servers are unpacked into the state directory."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from openstack_lab.errors import logged_failure
from openstack_lab.lab import Lab

_TOOLS = (
    "genisoimage",
    "mariadb-client-core",
    "mariadb-server-core",
    "procps",
    "python3-pymysql",
    "python3-waitress",
    "qemu-system-x86",
    "qemu-utils",
)
_BROKER = (
    "erlang-asn1",
    "erlang-base",
    "erlang-crypto",
    "erlang-eldap",
    "erlang-inets",
    "erlang-mnesia",
    "erlang-os-mon",
    "erlang-parsetools",
    "erlang-public-key",
    "erlang-runtime-tools",
    "erlang-ssl",
    "erlang-syntax-tools",
    "erlang-tools",
    "erlang-xmerl",
    "rabbitmq-server",
)
_WITH_PASTE_FILE = ("glance", "neutron", "nova", "heat", "cinder")


def unpacked(lab: Lab) -> Path:
    """Return the root of the unpacked packages."""
    return lab.folder("packages")


def provide(lab: Lab) -> None:
    services = lab.settings.services
    _install(lab, [*_TOOLS, *(f"python3-{name}" for name in services)])
    # Installing these would set up system services, so they are only unpacked.
    _unpack(lab, [*_BROKER, *(f"{name}-common" for name in services if name in _WITH_PASTE_FILE)])


def _install(lab: Lab, packages: Sequence[str]) -> None:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}\n", *packages]
    states = subprocess.run(query, capture_output=True, text=True, check=False).stdout.split()
    if states != ["installed"] * len(packages):
        print("installing packages", flush=True)
        _apt(lab, "install", "--no-install-recommends", *packages)


def _unpack(lab: Lab, packages: Sequence[str]) -> None:
    missing = [name for name in packages if not lab.is_done(name)]
    if not missing:
        return
    _apt(lab, "download", *missing)
    for archive in sorted(unpacked(lab).glob("*.deb")):
        extracted = _succeeds(lab, "dpkg-deb", "--extract", archive.name, ".")
        archive.unlink()
        if not extracted:
            raise logged_failure(f"unpacking {archive.name} failed", lab.log("apt"))
        lab.mark_done(archive.name.partition("_")[0])


def _apt(lab: Lab, command: str, *arguments: str) -> None:
    def attempt(*words: str) -> bool:
        return _succeeds(lab, "apt-get", "-qy", "-o", "DPkg::Lock::Timeout=900", *words)

    # A bare machine's package lists may be missing or stale.
    if not (attempt(command, *arguments) or (attempt("update") and attempt(command, *arguments))):
        raise logged_failure(f"apt-get {command} failed", lab.log("apt"))


def _succeeds(lab: Lab, *command: str) -> bool:
    with lab.log("apt").open("ab") as log:
        return not subprocess.call(
            command,
            cwd=unpacked(lab),
            env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            umask=0o022,  # What is installed is for every user, unlike the lab's own files.
        )
