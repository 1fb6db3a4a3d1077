"""The files in the state directory by which a client on this machine finds the server."""

import fcntl
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from nodeyard.util.files import private, try_lock
from nodeyard.util.text import decode

TOKEN_FILE = "admin-token"
CERT_FILE = "served-cert.pem"
STORE_FILE = "nodeyard.db"
RUN_KEY_PREFIX = "run-"
"""The key prefix of leases from `nodeyard run`. A temporary server accepts no other leases."""
NOTICE_FILE = "server.json"


@dataclass(frozen=True, slots=True)
class Notice:
    """What a running server writes to NOTICE_FILE, so that local clients can reach it."""

    url: str
    pid: int
    temporary: bool
    """Whether `nodeyard run` started the server, only for its own duration."""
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
    """Return the admin token in the state directory, creating it on first use."""
    if token := read_token(state_dir):
        return token
    return keep_token(state_dir, os.urandom(32).hex())


def keep_token(state_dir: Path, token: str) -> str:
    with _published(state_dir / TOKEN_FILE, token):
        return token


def keep_cert(path: Path, pem: bytes) -> None:
    """Write only the certificates to `path`, since a PEM file may also hold the private key."""
    blocks = re.findall(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----", pem)
    with _published(path, b"\n".join(blocks).decode("ascii", "ignore")):
        pass


@contextmanager
def announce(state_dir: Path, notice: Notice) -> Iterator[None]:
    """Tell clients where the server is, for as long as this process is in the block."""
    path = state_dir / NOTICE_FILE
    with _published(path, json.dumps(asdict(notice))):
        own = path.stat()
        try:
            yield
        finally:
            # If the directory has been replaced meanwhile, the notice there is another server's.
            with suppress(FileNotFoundError):
                if os.path.samestat(own, path.stat()):
                    path.unlink()


def find_server(state_dir: Path) -> Notice | None:
    """Return the running server's notice. An unlocked one was left by a crash, and is ignored."""
    with suppress(FileNotFoundError, NotADirectoryError), (state_dir / NOTICE_FILE).open() as file:
        if not try_lock(file, fcntl.LOCK_SH):
            found = json.load(file)
            return Notice(found["url"], found["pid"], found["temporary"], found.get("cert"))
    return None


@contextmanager
def _published(path: Path, line: str) -> Iterator[None]:
    """Write and lock a private file before giving it its name, so readers never see it partial."""
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    with open(draft, "x", opener=private) as file:
        print(line, file=file, flush=True)
        os.fsync(file.fileno())
        fcntl.flock(file, fcntl.LOCK_EX)
        draft.rename(path)
        yield
