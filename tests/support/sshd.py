"""A real OpenSSH server on loopback, for the user who runs the tests."""

import getpass
import os
import shutil
import socket
import subprocess
from pathlib import Path

from tests.support.installing import call
from tests.support.processes import eventually


def make_key(path):
    """Make a key pair, and return the public half."""
    call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "test", "-f", path)
    return Path(f"{path}.pub").read_text().strip()


class Sshd:
    """One machine. Its home, its keys and its nodes are all under `directory`."""

    def __init__(self, directory, trusted_key, addresses=("127.0.0.1",)):
        directory.mkdir()
        self.directory = directory
        self.host_key = make_key(directory / "host_key")
        self.authorized_keys = directory / "authorized_keys"
        self.authorized_keys.write_text(f"{trusted_key}\n")
        self.nodes = directory / "yard/nodes"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        listening = "\n".join(f"ListenAddress {address}:{self.port}" for address in addresses)
        (directory / "sshd_config").write_text(f"""
            {listening}
            HostKey {directory}/host_key
            AuthorizedKeysFile {self.authorized_keys}
            SetEnv HOME={directory}
            PidFile none
            StrictModes no
            UsePAM no
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            KexAlgorithms curve25519-sha256
            MaxStartups 100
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
        way = {"address": "127.0.0.1", "port": self.port, "user": getpass.getuser()}
        return way | {"host-keys": [self.host_key]} | changes

    def machine(self, **changes):
        files = {"directory": str(self.nodes.parent), "authorized-keys": str(self.authorized_keys)}
        return self.host(**files | changes)

    def login(self, key, *command, program="ssh", **how):
        """Log in as a holder would, with their own key."""
        options = ["BatchMode=yes", "IdentitiesOnly=yes", "StrictHostKeyChecking=no"]
        options += ["UserKnownHostsFile=/dev/null", "LogLevel=ERROR", f"Port={self.port}"]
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
