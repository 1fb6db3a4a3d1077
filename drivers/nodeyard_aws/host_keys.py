"""Pins a new instance's SSH host keys, which it takes from the console and keeps in tags.

Injecting a key would put its private half in the user data, which any process can read.
"""

from collections.abc import Mapping

from nodeyard.sdk import DriverError, FirstBoot, Rejected, Unsupported
from nodeyard_aws.api import EC2, Api, tag_list
from nodeyard_aws.options import OWN_PREFIX

_TAG = f"{OWN_PREFIX}host-keys"
PENDING = {_TAG: "pending"}

_TAG_LENGTH = 256
_OPT_OUT = "to accept any host key, give the label `host-key-checking: false`"


def is_pending(tags: Mapping[str, str]) -> bool:
    return PENDING.items() <= tags.items()


def keys_in(tags: Mapping[str, str]) -> tuple[str, ...]:
    return () if is_pending(tags) or _TAG not in tags else tuple(tags[_TAG].split(":"))


def read_console(api: Api, instance_id: str) -> str:
    try:
        reply = api.call(EC2, "get_console_output", InstanceId=instance_id, Latest=True)
    except Unsupported:  # types from before Nitro have only a copy, which comes minutes later
        reply = api.call(EC2, "get_console_output", InstanceId=instance_id)
    return str(reply.get("Output") or "")


def pin(api: Api, instance_id: str, *, check_outcome: bool = False) -> tuple[str, ...]:
    """Store and return the keys that the console shows, or else raise as a probe does.

    With `check_outcome`, the console must not show that cloud-init failed.
    """
    try:
        boot = FirstBoot.of(read_console(api, instance_id))
    except Rejected as error:
        raise Rejected(
            f"its host keys cannot be read from the console ({error}); {_OPT_OUT}"
        ) from None
    if check_outcome and boot.failure:
        raise Rejected(f"cloud-init failed: {boot.failure}")
    # One tag holds an Ed25519 key, which is the shortest, or an ECDSA key. An RSA key is too long.
    keys = sorted(boot.host_keys, key=len)
    while len(":".join(keys)) > _TAG_LENGTH:
        keys.pop()
    if not keys and (boot.finished or boot.host_keys):
        raise Rejected(f"cloud-init printed no Ed25519 or ECDSA host key; {_OPT_OUT}")
    if not keys:
        raise DriverError(
            f"cloud-init has not yet printed its host keys on the console ({_OPT_OUT})"
        )
    api.call(EC2, "create_tags", Resources=[instance_id], Tags=tag_list({_TAG: ":".join(keys)}))
    return tuple(keys)
