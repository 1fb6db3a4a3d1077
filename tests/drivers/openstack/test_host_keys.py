"""Pinning host keys, against a stand-in for Nova. tests/lab has it on a real cloud and guest."""

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from nodeyard.sdk import Context, DriverError, FirstBoot, NotFound, Rejected
from nodeyard.testing import VirtualClock
from nodeyard_openstack import errors, pins, servers
from nodeyard_openstack.driver import OpenStackDriver
from nodeyard_openstack.options import OpenStackOptions
from tests.support.openstack import console_with


def public(key):
    return key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


KEYS = ECDSA, ED25519, RSA = (
    public(ec.generate_private_key(ec.SECP256R1())),
    public(ed25519.Ed25519PrivateKey.generate()),
    public(rsa.generate_private_key(65537, 2048)),
)
OTHER = public(ed25519.Ed25519PrivateKey.generate())
BOOTED = console_with(*(f"{key} root@node" for key in KEYS))
KEYS_ONLY = BOOTED.rpartition("\n")[0]
FAILED = "2026-01-01 - util.py[WARNING]: Running module scripts-user (<module 'x'>) failed\n"
OPT_OUT = "give the label `host-key-checking: false`"


def refusal(status, message):
    return errors.from_reply("Nova", status, {"error": {"message": message}}, None)


class StandIn:
    """One server that waits for its pin. `console` and `storing` can be errors to raise."""

    def __init__(self, directory, **options):
        self.console, self.storing, self.reads = "", None, 0
        self.metadata = {"nodeyard-ssh-port": "22", **pins.as_metadata(())}
        self.clock = VirtualClock()
        context = Context(provider="p", state_dir=directory, clock=self.clock)
        driver = OpenStackDriver(OpenStackOptions(cloud="c", **options), {}, context)
        driver.api.call = self._answer
        self.launcher = driver.launcher(driver)

    def _answer(self, service, method, path, body):
        if path.endswith("/metadata"):
            if self.storing:
                raise self.storing
            return self.metadata.update(body["metadata"])
        self.reads += 1
        if isinstance(self.console, Exception):
            raise self.console
        return {"output": self.console}

    @property
    def instance(self):
        addresses = {"net": [{"addr": "127.0.0.1", "version": 4}]}
        record = {"id": "s", "status": "ACTIVE", "metadata": self.metadata, "addresses": addresses}
        return servers.instance(record, prefer_ipv6=False)

    def probe(self, after=10):
        """Return the keys that a listing has after the probe, or the probe's error."""
        self.clock.advance(after)
        try:
            assert not self.launcher.probe(self.instance), "holders would not get the keys"
        except DriverError as error:
            assert self.instance.connection.host_keys == ()
            return error
        return self.instance.connection.host_keys


@pytest.fixture
def keyed(tmp_path):
    return StandIn(tmp_path, identity_file=tmp_path / "key")


@pytest.fixture
def keyless(tmp_path):
    return StandIn(tmp_path)


@pytest.mark.parametrize(
    ("log", "keys"),
    [
        pytest.param(BOOTED, KEYS, id="plain"),
        pytest.param(BOOTED.replace("\n", "\r\n[ 9.1] cloud-init[7]: "), KEYS, id="prefixed"),
        pytest.param(f"ci-info: {OTHER}\n{BOOTED}\n{OTHER}", KEYS, id="keys outside the block"),
        pytest.param(f"{console_with(OTHER)}\n{BOOTED}", KEYS, id="two blocks"),
        pytest.param(console_with(f"{RSA[:199]}[ 9.1] eth0 up", ED25519), (ED25519,), id="cut key"),
        pytest.param(BOOTED.partition(RSA)[0], (), id="no end yet"),
        pytest.param(f"{OTHER}\n{BOOTED.partition(ECDSA)[2]}", (), id="rotated start"),
    ],
)
def test_only_whole_keys_in_cloud_inits_last_block_count(log, keys):
    assert FirstBoot.of(log).host_keys == keys


def test_the_keys_fit_in_novas_metadata_and_come_back_whole(keyed):
    keyed.console = BOOTED
    assert keyed.probe() == KEYS
    assert max(map(len, keyed.metadata.values())) == 255


@pytest.mark.parametrize("count", ["0", "two", "9" * 255])
def test_metadata_that_was_spoilt_is_pinned_again_and_never_accepts_any_key(keyed, count):
    keyed.metadata |= {"nodeyard-host-keys": count, "nodeyard-host-keys-0": '"; rm -rf'}
    keyed.console = console_with(OTHER)
    assert keyed.launcher.ssh(keyed.instance).connection.host_keys == (OTHER,)


def test_a_server_that_was_never_probed_gets_no_login_without_a_pin(keyed):
    with pytest.raises(DriverError, match="has not yet printed its host keys"):
        keyed.launcher.ssh(keyed.instance)


def test_a_server_that_0_1_0_launched_needs_no_pin(keyed):
    keyed.metadata = {"nodeyard-ssh-port": "22"}
    assert (keyed.launcher.ssh(keyed.instance).connection.host_keys, keyed.reads) == ((), 0)


def test_the_console_is_read_at_most_every_five_seconds(keyed):
    for _ in range(6):
        assert type(keyed.probe(after=2)) is DriverError
    assert keyed.reads == 2


@pytest.mark.parametrize(
    ("console", "storing", "kind", "words"),
    [
        ("Booting…", None, DriverError, OPT_OUT),
        (console_with(), None, Rejected, f"ended without printing its host keys; .*{OPT_OUT}"),
        (refusal(403, "Policy doesn't allow it"), None, Rejected, f"Policy.*{OPT_OUT}"),
        (refusal(404, "Guest does not have a console available."), None, Rejected, OPT_OUT),
        (refusal(501, "It is not supported."), None, Rejected, f"not supported.*{OPT_OUT}"),
        (refusal(404, "Instance s could not be found."), None, NotFound, "could not be found"),
        (refusal(409, "Instance s is not ready"), None, DriverError, "cannot be read yet"),
        (BOOTED, refusal(409, "in task_state migrating"), DriverError, "cannot be stored yet"),
        (BOOTED, refusal(403, "Policy doesn't allow it"), Rejected, f"stored.*{OPT_OUT}"),
    ],
    ids=range(9),
)
def test_without_a_pin_the_launch_waits_or_fails_with_the_cause(
    keyed, console, storing, kind, words
):
    keyed.console, keyed.storing = console, storing
    with pytest.raises(kind, match=words) as caught:
        raise keyed.probe()
    assert type(caught.value) is kind


def test_without_a_key_it_waits_for_cloud_inits_last_line(keyless):
    keyless.console = KEYS_ONLY
    assert type(keyless.probe()) is DriverError
    keyless.console = f"{BOOTED} Datasource DataSourceNone.  Up 130 seconds"
    error = keyless.probe()
    assert (type(error), "neither the metadata service nor" in str(error)) == (Rejected, True)


def test_without_a_key_a_reworded_last_line_only_delays_it(keyless):
    keyless.console = f"{KEYS_ONLY}\nAll done!"
    assert type(keyless.probe()) is DriverError
    assert keyless.probe() == KEYS


def test_without_a_key_a_failure_on_the_console_fails_the_launch(keyless, keyed):
    keyless.console = keyed.console = FAILED + BOOTED
    error = keyless.probe()
    assert (type(error), "its module scripts-user" in str(error)) == (Rejected, True)
    assert keyed.probe() == KEYS, "the login gives the cause in full"
