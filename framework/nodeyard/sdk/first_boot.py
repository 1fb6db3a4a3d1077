"""Reads what cloud-init prints on the console during a machine's first boot."""

import base64
import re
from dataclasses import dataclass

from nodeyard.sdk.field_docs import with_field_docs

_BEGIN, _END = "-----BEGIN SSH HOST KEY KEYS-----", "-----END SSH HOST KEY KEYS-----"
# The length allows for an RSA key of 8,192 bits.
_KEY = re.compile(r"(ssh-ed25519|ecdsa-sha2-nistp\d{3}|ssh-rsa) (AAAA[A-Za-z0-9+/=]{1,1500})")
_FINISHED = re.compile(r"Cloud-init v\. \S+ finished at ")
_FAILED_MODULE = re.compile(r"\[WARNING\]: Running module (\S+) \(")
_NO_DATA = "Datasource DataSourceNone"


@with_field_docs
@dataclass(frozen=True, kw_only=True, slots=True)
class FirstBoot:
    """What a console log says about a machine's first boot."""

    host_keys: tuple[str, ...]
    """Its public host keys. cloud-init prints them once, after the last step of the user data."""
    finished: bool
    """Whether cloud-init's last line is there. User data can reword that line."""
    failure: str | None
    """What went wrong, if cloud-init reported a failure."""

    @classmethod
    def of(cls, log: str) -> "FirstBoot":
        """Read a console log."""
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
    kind, text = key.split()
    try:
        rest = base64.b64decode(text, validate=True)
    except ValueError:
        return False
    # A key is a series of fields, each after its length. The first is the key's type.
    fields = []
    while len(rest) >= (end := 4 + int.from_bytes(rest[:4])):
        fields.append(rest[4:end])
        rest = rest[end:]
    is_complete = not rest and len(fields) == (2 if kind == "ssh-ed25519" else 3)
    return is_complete and fields[0] == kind.encode()
