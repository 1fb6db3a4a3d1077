"""Finds out why ssh cannot use an identity file. Mostly, ssh itself says "Permission denied"."""

import re
import subprocess
from pathlib import Path

from nodeyard.util import openssh

_TOOL_SECONDS = 5.0
_READ_BYTES = 1 << 16


def problem(path: Path) -> str | None:
    """Return why no login could work with this identity file, or None if one could.

    OpenSSH's own tools are the judges, so every file that ssh accepts passes.
    """
    try:
        loaded = _run("ssh-keygen", "-y", "-P", "", "-f", path)
        if loaded.returncode == 0 or _is_in_agent(path):
            return None
    except (FileNotFoundError, subprocess.TimeoutExpired):
        return None
    return f"the identity file {path} {_cause(path, loaded.stderr)}"


def certificate_validity(path: Path) -> str | None:
    """Return when the certificate that ssh offers with this key is valid, if there is one."""
    try:
        listing = _run("ssh-keygen", "-L", "-f", f"{path}-cert.pub").stdout
    except (FileNotFoundError, subprocess.TimeoutExpired):
        return None
    return found[1] if (found := re.search(r"^\s*Valid: (.*)", listing, re.MULTILINE)) else None


def _is_in_agent(path: Path) -> bool:
    """Say whether the SSH agent has the key. If so, ssh needs only the key's public half."""
    held = _fingerprints("ssh-add", "-l")
    files = (path, f"{path}.pub") if held else ()
    return any(held & _fingerprints("ssh-keygen", "-l", "-f", file) for file in files)


def _fingerprints(*argv: str | Path) -> set[str]:
    return set(re.findall(r"SHA256:\S+", _run(*argv).stdout))


def _cause(path: Path, complaint: str) -> str:
    try:
        with path.open(encoding="utf-8", errors="replace", newline="") as file:
            text = file.read(_READ_BYTES)
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    if text.startswith("PuTTY-User-Key-File"):
        return "is in PuTTY's format; convert it with `puttygen -O private-openssh`"
    if openssh.PUBLIC_KEY.search(text):
        half = "a certificate" if openssh.CERTIFICATE in text else "a public key"
        return f"is {half}; name the private key instead"
    if "bad permissions" in complaint:
        return "is open to other users, so ssh ignores it; run `chmod 600` on it"
    if "incorrect passphrase" in complaint:
        return "has a passphrase; add the key to the server's SSH agent, or use a key without one"
    if "PRIVATE KEY-----" not in text:
        return "is not a private key"
    if text.startswith("\ufeff"):
        return "begins with a byte order mark, which ssh cannot read; remove the mark"
    if "\r" in text:
        return "has Windows line endings, which ssh cannot read; convert it with `dos2unix`"
    if not text.endswith("\n"):
        return "does not end in a newline, which ssh requires; add one"
    if re.search(r"^[ \t]|[ \t]$", text, re.MULTILINE):
        return "has spaces around its lines, which ssh cannot read; remove them"
    return f"is damaged: {complaint.strip().rpartition(': ')[2]}"


def _run(*argv: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        argv,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
        timeout=_TOOL_SECONDS,
        check=False,
    )
