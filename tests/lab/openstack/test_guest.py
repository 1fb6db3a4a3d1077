"""One real Debian guest, which the lab's Nova boots in QEMU from its own config drive."""

import pytest

from nodeyard.sdk import FirstBoot
from tests.support.guests import guest_image
from tests.support.openstack import provider
from tests.support.processes import eventually
from tests.support.sshd import make_key

BOOT_SECONDS = 1200  # the guest shares its cores with the lab, and with other tests
# Logins work long before the last step. The cron file ends in the last newline of this text.
USER_DATA = """\
#cloud-config
runcmd:
  - sleep 10
  - echo done > /var/tmp/last-step
write_files:
  - path: /etc/cron.d/ours
    content: |
      @reboot root true
"""


@pytest.fixture
def image(project):
    return project.image("debian", guest_image())


@pytest.mark.timeout(BOOT_SECONDS + 120)
def test_a_lease_gets_a_guest_that_is_set_up_and_pinned(openstack_lab, project, image, yard):
    folder = yard.directory
    (folder / "user-data").write_text(USER_DATA)
    project.make(
        "compute", "keypair", "/os-keypairs", name="ours", public_key=make_key(folder / "key")
    )
    label = {
        "flavor": "guest",
        "image": image,
        "networks": ["private"],
        "config-drive": True,
        "key-pair": "ours",
        "user": "debian",
        "ssh-port": 2222,
        "user-data": {"file": "user-data"},
    }
    settings = {"ready_check": "driver", "launch_timeout": f"{BOOT_SECONDS}s", "launch_retries": 0}
    options = {"identity-file": "key"}
    section = provider(openstack_lab, {"vm": label}, options, poll_interval="2s", **settings)
    client = yard.configure({"cloud": section}).start().client

    lease = client.acquire("vm")
    (node,) = lease.nodes

    def cat(*files):
        return yard.cli("node", "exec", node.id, "--", "sh", "-c", f"cat {' '.join(files)}").stdout

    assert cat("/var/tmp/last-step", "/etc/cron.d/ours") == "done\n@reboot root true\n"
    own = {" ".join(line.split()[:2]) for line in cat("/etc/ssh/ssh_host_*.pub").splitlines()}
    pinned = node.connection.host_keys
    assert pinned
    assert set(pinned) == {key for key in own if not key.startswith("ssh-dss")}

    # An operator with no key has only the console to go by.
    boot = FirstBoot.of(client.node_console(node.id).text)
    assert (boot.finished, boot.failure) == (True, None)

    client.release(lease.id)
    eventually(lambda: not list(client.nodes()))
    assert not (openstack_lab.directory / "data/nova" / node.instance_id).exists()
