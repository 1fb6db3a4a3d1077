"""The readiness probe of a machine with SSH: a login works, and cloud-init has ended."""

import os
import pwd
import re
import shutil
import socket
from collections.abc import Callable
from pathlib import Path

from nodeyard.sdk import cloud_init
from nodeyard.sdk.errors import AuthFailed, DefaultKeysRefused, DriverError, Refusal, Rejected
from nodeyard.sdk.process import Command
from nodeyard.sdk.records import Connection
from nodeyard.sdk.ssh import SSH

# A port forward accepts connections long before its guest does, so this wait is short.
_GREETING_SECONDS = 10
_DEFAULT_KEYS = ("id_rsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk", "id_dsa")
_WRONG_USER = re.compile(r'Please login as the user "[^"]*"[^.]*\.?')


def probe(ssh: SSH, remaining: Callable[[], float]) -> bool:
    """Log in, and answer as `NodeLauncher.probe` does."""
    connection = ssh.connection
    is_direct = "jump_address" not in connection.details
    # A jump host cannot be passed without a key, so there a refusal never means a lack of one.
    must_log_in = ssh.identity_file is not None or not is_direct
    has_default_keys = _has_default_keys()
    can_check_more = (has_default_keys or connection.host_keys) and shutil.which("ssh")
    if not (must_log_in or can_check_more):
        return _greets(connection, min(remaining(), _GREETING_SECONDS))

    try:
        process = ssh.start(Command(argv=("sh", "-c", cloud_init.SCRIPT)), remaining())
    except TimeoutError as error:
        raise DriverError(str(error)) from None
    except DriverError as error:
        cause = str(error)
        if isinstance(error, Refusal) and not isinstance(error, AuthFailed):
            raise
        if advice := _WRONG_USER.search(cause):
            raise Rejected(f"the image refuses this user, and answers: {advice[0]}") from None
        if is_direct and "Connection refused" in cause:
            return False
        # During a boot, sshd may run before cloud-init has installed the user's key or its own.
        is_refused = "Permission denied (" in cause or "Too many authentication failures" in cause
        if must_log_in or not is_refused:
            raise DriverError(cause) from None
        if has_default_keys:
            raise DefaultKeysRefused(cause) from None
        return True
    status, output, _ = process.collect(remaining())
    if status:
        raise DriverError(f"reading the state of cloud-init ended with exit status {status}")
    cloud_init.require_ended(output.decode(errors="replace"))
    return True


def _has_default_keys() -> bool:
    """Say whether ssh may have a key to offer when it is given no identity file."""
    try:
        folder = Path(pwd.getpwuid(os.getuid()).pw_dir, ".ssh")  # ssh ignores $HOME
    except KeyError:
        return False
    has_file = any(os.access(folder / name, os.R_OK) for name in _DEFAULT_KEYS)
    return has_file or bool(os.environ.get("SSH_AUTH_SOCK"))


def _greets(connection: Connection, timeout: float) -> bool:
    try:
        with socket.create_connection((connection.address, connection.port or 22), timeout) as peer:
            # RFC 4253 lets a server send other lines before its version.
            return any(line.startswith(b"SSH-") for line in peer.recv(4096).splitlines())
    except OSError:
        return False
