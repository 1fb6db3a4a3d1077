"""Reads a server's console log, and what cloud-init says there about the first boot."""

import re
from dataclasses import dataclass

from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from nodeyard_openstack.api import NOVA, Api

_LINES = 2_000
_BEGIN, _END = "-----BEGIN SSH HOST KEY KEYS-----", "-----END SSH HOST KEY KEYS-----"
# The length allows for an RSA key of 8,192 bits.
_KEY = re.compile(r"(ssh-ed25519|ecdsa-sha2-nistp\d{3}|ssh-rsa) (AAAA[A-Za-z0-9+/=]{1,1500})")
_FINISHED = re.compile(r"Cloud-init v\. \S+ finished at ")
_FAILED_MODULE = re.compile(r"\[WARNING\]: Running module (\S+) \(")
_NO_DATA = "Datasource DataSourceNone"


def read(api: Api, server_id: str) -> str:
    body = {"os-getConsoleOutput": {"length": _LINES}}
    return str(api.call(NOVA, "POST", f"/servers/{server_id}/action", body)["output"] or "")


@dataclass(frozen=True, kw_only=True, slots=True)
class FirstBoot:
    host_keys: tuple[str, ...]
    """cloud-init prints them once, after the last step of the user data."""
    finished: bool
    """Whether cloud-init's last line is there. User data can reword that line."""
    failure: str | None

    @classmethod
    def of(cls, log: str) -> "FirstBoot":
        _, begin, block = log.rpartition(_END)[0].rpartition(_BEGIN)
        keys = {found[1]: found[0] for found in _KEY.finditer(block) if _is_whole(found[0])}
        failure = None
        if module := _FAILED_MODULE.search(log):
            failure = f"its module {module[1]} did not succeed"
        elif _NO_DATA in log:
            failure = "it found neither the metadata service nor a config drive"
        return cls(
            host_keys=tuple(keys.values()) if begin else (),
            finished=bool(_FINISHED.search(log)),
            failure=failure,
        )


def _is_whole(key: str) -> bool:
    """Say whether a key is valid. The kernel and the login prompt can write into its line."""
    try:
        load_ssh_public_key(key.encode())
    except ValueError:
        return False
    return True
