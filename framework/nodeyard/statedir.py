"""The files in the state directory by which a client on this machine finds the server."""

import fcntl
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from nodeyard.files import private
from nodeyard.text import decode

TOKEN_FILE = "admin-token"
CERT_FILE = "served-cert.pem"
STORE_FILE = "nodeyard.db"
RUN_KEY_PREFIX = "run-"
"""How the key of a lease from `nodeyard run` starts. A temporary server takes no other."""
_NOTICE_FILE = "server.json"


@dataclass(frozen=True, slots=True)
class Notice:
    url: str
    pid: int
    temporary: bool
    """Whether the server lives inside one `nodeyard run`."""
    cert: str | None = None
    """With TLS, the path of the certificate that it serves."""


def default_state_dir() -> Path:
    import platformdirs  # most commands do without it

    return platformdirs.user_state_path("nodeyard")


def is_state_dir(path: Path) -> bool:
    return os.path.exists(path / f"{STORE_FILE}.lock")


def read_token(state_dir: Path) -> str | None:
    try:
        return decode((state_dir / TOKEN_FILE).read_bytes()).strip() or None
    except FileNotFoundError:
        return None


def ensure_token(state_dir: Path) -> str:
    """Return the admin token that is kept here, making one at first."""
    if token := read_token(state_dir):
        return token
    return keep_token(state_dir, os.urandom(32).hex())


def keep_token(state_dir: Path, token: str) -> str:
    with _published(state_dir / TOKEN_FILE, token):
        return token


def keep_cert(path: Path, pem: bytes) -> None:
    """Copy the certificates alone, since some keep their key in the same file."""
    blocks = re.findall(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----", pem)
    with _published(path, b"\n".join(blocks).decode("ascii", "ignore")):
        pass


@contextmanager
def announce(state_dir: Path, notice: Notice) -> Iterator[None]:
    """Tell clients where the server is, for as long as this process is in the block."""
    path = state_dir / _NOTICE_FILE
    with _published(path, json.dumps(asdict(notice))):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def find_server(state_dir: Path) -> Notice | None:
    """Return the running server's notice. One that a crash left behind is not locked."""
    try:
        with (state_dir / _NOTICE_FILE).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                found = json.load(file)
                return Notice(found["url"], found["pid"], found["temporary"], found.get("cert"))
    except (FileNotFoundError, NotADirectoryError):
        pass
    return None


@contextmanager
def _published(path: Path, line: str) -> Iterator[None]:
    """Write a private file that is whole and locked from the moment that it has its name."""
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    with open(draft, "x", opener=private) as file:
        print(line, file=file, flush=True)
        os.fsync(file.fileno())
        fcntl.flock(file, fcntl.LOCK_EX)
        draft.rename(path)
        yield
