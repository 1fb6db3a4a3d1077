"""The README's VM, as a user who is not root, on a machine that has no way out."""

import hashlib
import os
import shutil
import socket
import stat
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.docs import blocks_of
from tests.support.guests import guest_image
from tests.support.installing import call
from tests.support.mounts import add_user, open_to_all, private_mounts, private_network
from tests.support.processes import ROOT
from tests.support.qemu import BOOT_SECONDS, cut_power, leftovers

(CONFIG,) = (block for block in blocks_of("README.md", "yaml") if "qemu" in block)
(COMMANDS,) = (block for block in blocks_of("README.md", "sh") if "uname -a" in block)
OUTSIDE = "192.0.2.1"
# Without a `python3` that works, the guest cannot be a snapshot.
USER_DATA = b"""#cloud-config
runcmd:
- ln -s /bin/false /usr/local/bin/python3
- sleep 15
- echo last step > /etc/set-up

""".replace(b"\n", b"\r\n")

# It runs in the guest. The addresses of both gateways would usually lead to a loopback interface.
PROBE = """
import hashlib, socket, sys
print(open("/etc/set-up").read().strip())
print(hashlib.sha256(open("/var/lib/cloud/instance/user-data.txt", "rb").read()).hexdigest())
for address in sys.argv[2:]:
    with socket.socket() as link:
        link.settimeout(5)
        print(address, "closed" if link.connect_ex((address, int(sys.argv[1]))) else "open")
"""


@pytest.fixture
def user():
    image = guest_image().open("rb")
    with image, private_mounts() as scratch, private_network(), ExitStack() as undo:
        user = add_user(scratch)
        undo.callback(cut_power, scratch)
        # Stock systems let every user open this device.
        os.mknod(scratch / "tun", stat.S_IFCHR, os.stat("/dev/net/tun").st_rdev)
        os.chmod(scratch / "tun", 0o666)
        call("mount", "--bind", scratch / "tun", "/dev/net/tun")
        sources = (ROOT / "framework", ROOT / "drivers")
        open_to_all(scratch, [Path(sys.base_prefix), Path(sys.prefix), *sources])
        with (user.home / "debian.qcow2").open("wb") as copy:
            shutil.copyfileobj(image, copy)
        call("ip", "address", "add", f"{OUTSIDE}/32", "dev", "lo")
        yield user


def shell(user, script):
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=user.home,
        env={"PATH": path, "HOME": str(user.home)},
        user=user.uid,
        group=user.uid,
        extra_groups=[],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=BOOT_SECONDS,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.timeout(2 * BOOT_SECONDS)
def test_the_readme_boots_a_vm_that_is_set_up_and_cannot_reach_the_hosts_loopback(user):
    more = "user: debian, user-data: {file: set-up}, snapshot: true"
    (user.home / "vm.yaml").write_text(CONFIG.replace("user: debian", more))
    (user.home / "set-up").write_bytes(USER_DATA)
    (user.home / "probe.py").write_text(PROBE)

    with socket.create_server(("0.0.0.0", 0)) as service:
        targets = f"{service.getsockname()[1]} {OUTSIDE} 10.213.0.2 10.213.1.2"
        # One boot serves both the README's command and the checks, which go first.
        checks = f"sh -c 'sudo /usr/bin/python3 - {targets} && uname -a' < probe.py"
        output = shell(user, COMMANDS.splitlines()[-1].replace("uname -a", checks))

    *checked, uname = output.splitlines()
    assert checked == [
        "last step",
        hashlib.sha256(USER_DATA).hexdigest(),
        f"{OUTSIDE} open",
        "10.213.0.2 closed",
        "10.213.1.2 closed",
    ]
    assert uname.startswith("Linux nodeyard-")
    (directory,) = user.home.glob(".local/state/nodeyard/**/drivers/qemu/host")
    assert leftovers(directory) == []
    assert [file.name for file in directory.glob("snapshots/*/*")] == ["failed"]
