"""The SSH keys of guests, and the key with which the server logs in to them."""

import os
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from nodeyard.sdk import Context, Rejected
from nodeyard_qemu.shell import complaint


@dataclass(frozen=True, slots=True)
class KeyPair:
    public: str
    private: str = field(repr=False)


def generate(timeout: float) -> KeyPair:
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "key")
        _keygen("-q", "-t", "ed25519", "-N", "", "-C", "", "-f", str(file), timeout=timeout)
        return KeyPair(file.with_suffix(".pub").read_text().strip(), file.read_text())


def login_file(given: Path | None, context: Context) -> Path:
    """Return the server's private key. If the config names none, make one at first use."""
    file = given or context.state_dir.absolute() / "id_ed25519"
    if not given and not file.exists():
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
            print(generate(context.remaining()).private, end="", file=draft, flush=True)
            os.fsync(draft.fileno())
            with suppress(FileExistsError):  # another launch was quicker
                os.link(draft.name, file)
    return file


def public_half(file: Path, timeout: float) -> str:
    return " ".join(_keygen("-y", "-P", "", "-f", str(file), timeout=timeout).split()[:2])


def _keygen(*arguments: str, timeout: float) -> str:
    try:
        done = subprocess.run(
            ["ssh-keygen", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
            check=False,
        )
    except FileNotFoundError:
        raise Rejected("the program `ssh-keygen` is missing; install the OpenSSH client") from None
    if done.returncode:
        raise Rejected(f"ssh-keygen failed: {complaint(done.returncode, done.stderr)}")
    return done.stdout.decode()
