"""The seed disk, from which cloud-init's NoCloud data source sets a guest up."""

import io
import json

from pycdlib.pycdlib import PyCdlib

from nodeyard_qemu.command_line import FIRST_MAC, second_mac
from nodeyard_qemu.keys import KeyPair
from nodeyard_qemu.options import QemuLabel
from nodeyard_qemu.records import VM


def build(vm: VM, label: QemuLabel, login_key: str, host_key: KeyPair) -> bytes:
    # The driver's own settings go in the vendor data, so that the user data stays as it is.
    vendor = {
        "user": {"name": vm.user},
        "disable_root": vm.user != "root",
        "ssh_keys": {"ed25519_private": host_key.private, "ed25519_public": host_key.public},
        "manage_etc_hosts": "localhost",
    }
    macs = [FIRST_MAC, second_mac(vm)] if vm.network == "bridge" else [FIRST_MAC]
    interfaces = [
        {"type": "physical", "name": f"eth{n}", "mac_address": mac, "subnets": [{"type": "dhcp"}]}
        for n, mac in enumerate(macs)
    ]
    meta = {"instance-id": vm.name, "local-hostname": vm.name, "public-keys": [login_key]}
    files = {
        "meta-data": json.dumps(meta).encode(),
        "user-data": label.user_data.get_secret_value() if label.user_data else b"",
        "vendor-data": f"#cloud-config\n{json.dumps(vendor)}\n".encode(),
        "network-config": json.dumps({"version": 1, "config": interfaces}).encode(),
    }
    iso, output = PyCdlib(), io.BytesIO()
    iso.new(vol_ident="cidata", joliet=3, rock_ridge="1.09")
    for number, (name, content) in enumerate(files.items()):
        path = f"/FILE{number}.;1"
        iso.add_fp(io.BytesIO(content), len(content), path, rr_name=name, joliet_path=f"/{name}")
    iso.write_fp(output)
    return output.getvalue()
