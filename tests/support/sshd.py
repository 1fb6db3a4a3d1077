"""A real OpenSSH server on loopback, for the user who runs the tests."""

import getpass
import os
import shutil
import subprocess
import weakref
from pathlib import Path

from tests.support.installing import call
from tests.support.processes import eventually, reserve_port

# A machine that asks a directory service for keys. That takes the seconds in its file `delay`.
SLOW_KEY_LOOKUPS = f"""
    AuthorizedKeysFile none
    AuthorizedKeysCommand /bin/sh -c "cd {{directory}}; xargs -a delay sleep; cat authorized_keys"
    AuthorizedKeysCommandUser {getpass.getuser()}
"""


def make_key(path):
    """Make a key pair, and return the public half."""
    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "test", "-f", path)
    return Path(f"{path}.pub").read_text().strip()


class Sshd:
    """One machine. Its home, its keys and its nodes are all under `directory`.

    With a `user` from `tests.support.mounts`, they are where a stock machine has them instead.
    `settings` are lines for its sshd_config, in which `{directory}` stands for `directory`.
    """

    def __init__(self, directory, trusted_key, addresses=("127.0.0.1",), user=None, settings=""):
        directory.mkdir()
        self.directory, self._user = directory, user
        self._login = user.name if user else getpass.getuser()
        self.home = user.home if user else directory
        self.host_key = make_key(directory / "host_key")
        self.authorized_keys = self.home / (".ssh/authorized_keys" if user else "authorized_keys")
        self.authorized_keys.write_text(f"{trusted_key}\n")
        self.nodes = self.home / (".nodeyard/nodes" if user else "yard/nodes")
        places = f"AuthorizedKeysFile {self.authorized_keys}\nSetEnv HOME={directory}"
        holder = reserve_port()
        weakref.finalize(self, holder.close)
        self.port = holder.getsockname()[1]
        listening = "\n".join(f"ListenAddress {address}:{self.port}" for address in addresses)
        (directory / "sshd_config").write_text(f"""
            {settings.replace("{directory}", str(directory))}
            {listening}
            HostKey {directory}/host_key
            {"" if user else places}
            PidFile none
            StrictModes no
            UsePAM no
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            KexAlgorithms curve25519-sha256
            Subsystem sftp internal-sftp
        """)
        # Noise at login, which must reach no command's output.
        (directory / ".bashrc").write_text("echo 'a message of the day' >&2\n")
        self._process = None
        self.start()

    def start(self):
        program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "these tests need sshd; install openssh-server"
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        log = self.directory / "log"
        log.write_text("")
        self._process = subprocess.Popen(
            [program, "-D", "-f", self.directory / "sshd_config", "-E", log]
        )

        def listening():
            assert self._process.poll() is None, log.read_text()
            return "Server listening" in log.read_text()

        eventually(listening)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def host(self, **changes):
        """Return the way to it, as a config has it."""
        way = {"address": "127.0.0.1", "port": self.port, "user": self._login}
        return way | {"host-keys": [self.host_key]} | changes

    def machine(self, **changes):
        files = {"directory": str(self.nodes.parent), "authorized-keys": str(self.authorized_keys)}
        return self.host(**({} if self._user else files) | changes)

    def login(self, key, *command, program="ssh", **how):
        """Log in as a holder would, with their own key."""
        options = ["BatchMode=yes", "IdentitiesOnly=yes", "StrictHostKeyChecking=no"]
        options += ["UserKnownHostsFile=/dev/null", "LogLevel=ERROR", f"Port={self.port}"]
        options += [f"User={self._login}"]
        flags = [word for option in options for word in ("-o", option)]
        argv = [
            program,
            "-F",
            os.devnull,
            "-i",
            key,
            *flags,
            *([] if program == "scp" else ["127.0.0.1"]),
            *command,
        ]
        return subprocess.run(
            argv, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False, **how
        )
