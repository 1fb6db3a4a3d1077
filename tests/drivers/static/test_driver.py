"""The static driver's config. tests/lab/test_static.py runs it against sshd."""

import pytest

from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import load_config
from nodeyard.sdk import Context, Listing
from nodeyard_static.driver import StaticDriver
from nodeyard_static.machine import MachineStatus

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5"
CONFIG = f"""\
providers:
  lab:
    driver: static
    labels: {{small: , gpu: }}
    options:
      user: ci
      machines:
        m1.example.com: {{host-keys: "{KEY}"}}
        m2: {{address: 192.0.2.2, port: 2222, user: root, labels: gpu, host-keys: ["{KEY}"]}}
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "c.yaml").write_text(text)
        return load_config(tmp_path / "c.yaml").providers["lab"].options

    return load


@pytest.mark.parametrize(
    "written",
    [
        KEY,
        f"{KEY} root@m1",
        f"m1,192.0.2.1 {KEY}",
        f"[m1]:22  {KEY} ",
        f"|1|c2FsdA==|aGFzaA== {KEY}",
        rf"# m1:22 SSH-2.0-OpenSSH_9.2\r\nm1 {KEY}\r\n\r\n",
    ],
)
def test_a_host_key_can_be_pasted_from_a_pub_file_or_from_keyscan(load, written):
    options = load(CONFIG.replace(KEY, written))
    first, second = (options.place(name).connection for name in options.machines)
    assert (first.address, first.port, first.user, first.host_keys) == (
        "m1.example.com",
        22,
        "ci",
        (KEY,),
    )
    assert (second.address, second.port, second.user) == ("192.0.2.2", 2222, "root")


def test_several_pasted_lines_are_several_keys_and_an_authority_stays_one(load):
    options = load(CONFIG.replace(KEY, rf"m1 {KEY}\n@cert-authority *.example.com {KEY}A ours"))
    assert options.place("m2").connection.host_keys == (KEY, f"@cert-authority {KEY}A")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f'host-keys: "{KEY}"', "slots: 1", ":8: .*m1.example.com: the key 'host-keys' is missing"),
        (f'"{KEY}"}}', "SHA256:abc}", ":8: .*expected one OpenSSH public key"),
        (KEY, f"@revoked m1 {KEY}", ":8: .*marked @revoked"),
        (KEY, "ssh-ed25519-cert-v01@openssh.com AAAA1", ":8: .*a host certificate cannot be"),
        (KEY, "# m1:22 SSH-2.0-OpenSSH_9.2", ":8: .*only comments"),
        (
            "labels: gpu",
            "labels: gpus",
            "machine m2 names the unknown label 'gpus'; did you mean 'gpu'",
        ),
        ("192.0.2.2", "-oProxyCommand=x", ":9: .*is not a host name"),
        ("user: ci", "user: a b", "is not a user name"),
        ("port: 2222", "directory: my nodes", ":9: .*use only letters"),
        (
            "192.0.2.2, port: 2222, user: root",
            "m1.example.com",
            "are the same; give one more `slots`",
        ),
    ],
)
def test_a_mistake_is_named(load, old, new, message):
    with pytest.raises(ConfigError, match=message):
        load(CONFIG.replace(old, new))


def test_each_machine_is_a_host_whose_state_is_told_without_a_login(load, tmp_path):
    options = load(CONFIG.replace("port: 2222", "slots: 3, rack: r1, attributes: {os: rocky}"))
    driver = StaticDriver(
        options, dict.fromkeys(["small", "gpu"]), Context(provider="lab", state_dir=tmp_path)
    )
    _, machine = driver.pool.occupancy()

    def host(**known):
        machine.status = MachineStatus(**known)
        return driver.inventory(driver).hosts(Listing(ours=(), foreign=()))[1]

    well = host(surveyed=True, unreadable=1)
    assert (well.name, well.rack, well.attributes) == ("m2", "r1", {"os": "rocky"})
    assert (well.labels, well.capacity, well.usage) == ({"gpu"}, {"slots": 3}, {"slots": 1})
    assert host(surveyed=False).usage == {"slots": 3}
    down = host(surveyed=True, reachable=False, problem="no route")
    sick, dirty = host(surveyed=True, problem="failed"), host(surveyed=True, unclean={"n": "stuck"})
    assert [(each.alive, each.cordoned) for each in (well, down, sick, dirty)] == [
        (True, False),
        (False, False),
        (True, True),
        (True, True),
    ]
