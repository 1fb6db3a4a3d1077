import gzip
import io
import json

import pytest
from pycdlib import PyCdlib

from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import load_config
from nodeyard_qemu import seed
from nodeyard_qemu.keys import KeyPair
from nodeyard_qemu.records import VM

HOST = {"host-keys": "m1 ssh-ed25519 AAAAC3NzaC1lZDI1"}


@pytest.fixture
def load(tmp_path):
    def load(label=None, **options):
        labels = {"vm": {"image": "debian.qcow2"} | (label or {})}
        here = {"driver": "qemu", "options": options, "labels": labels}
        (tmp_path / "config.yaml").write_text(json.dumps({"providers": {"here": here}}))
        return load_config(tmp_path / "config.yaml").providers["here"]

    return load


def test_an_image_is_found_beside_the_config(load, tmp_path):
    assert load().labels["vm"].path == tmp_path / "debian.qcow2"


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ({}, True),
        ({"snapshot": False}, False),
        ({"user-data": "#!/bin/sh"}, False),
        ({"user-data": "#!/bin/sh", "snapshot": True}, True),
    ],
)
def test_snapshots_are_the_default_unless_user_data_could_be_copied(load, label, expected):
    assert load(label).labels["vm"].uses_snapshot is expected


@pytest.mark.parametrize(
    ("label", "options", "cause"),
    [
        ({"user-data": "#cloud-config\nssh_keys: {}\n"}, {}, "sets `ssh_keys`"),
        ({"user-data": "#cloud-config\r\nuser: me\r\n"}, {}, "sets `user`"),
        ({}, {"bridge": "br0", "network": "isolated"}, "either `network` or `bridge`"),
        ({}, {"bridge": "br0,helper=/bin/sh"}, "bridge"),
        ({}, {"ssh-address": "0.0.0.0"}, "one of the host's own addresses"),
        ({}, {"hosts": {"m1": HOST}}, "needs an `identity-file`"),
        ({}, {"hosts": {"m1": HOST}, "identity-file": "k", "directory": "d"}, "for each host"),
        ({}, {"hosts": {"m1": {"host-keys": "no key"}}, "identity-file": "k"}, "public key"),
        ({}, {"hosts": {"m1": HOST, "m2": HOST | {"address": "m1"}}, "identity-file": "k"}, "same"),
    ],
)
def test_a_config_that_cannot_work_is_refused_with_the_cause(load, label, options, cause):
    with pytest.raises(ConfigError, match=cause):
        load(label, **options)


@pytest.mark.parametrize(
    "content",
    [b"#cloud-config\nusers: [me]\n\n", b"#!/bin/sh\r\necho \xe9\r\n", gzip.compress(b"#!/bin/sh")],
    ids=["final newlines", "CRLF and Latin-1", "gzip"],
)
def test_user_data_reaches_the_seed_byte_for_byte(load, tmp_path, content):
    (tmp_path / "data").write_bytes(content)
    label = load({"user-data": {"file": "data"}}).labels["vm"]
    facts = {"accelerator": "tcg", "network": "nat", "address": "127.0.0.1", "port": 28000}
    vm = VM(name="nodeyard-1", tags={}, cost={}, user="me", boot_key="public", **facts)
    iso, found = PyCdlib(), io.BytesIO()
    iso.open_fp(io.BytesIO(seed.build(vm, label, "login", KeyPair("public", "private"))))
    iso.get_file_from_iso_fp(found, rr_path="/user-data")
    assert found.getvalue() == content
