"""The form in which a server's metadata holds its SSH host keys.

There they outlast the console log and Nodeyard's own restarts, and every listing has them. A value
has at most 255 characters, so the keys are cut into pieces, and one more item counts the pieces.
"""

import itertools
import re
from collections.abc import Mapping, Sequence

from nodeyard_openstack.options import OWN_PREFIX

_COUNT = f"{OWN_PREFIX}host-keys"
_PIECE_LENGTH = 255
_KEY = re.compile(r"(?:ssh|ecdsa)-[a-z0-9-]+ AAAA[A-Za-z0-9+/]+={0,2}")


def as_metadata(keys: Sequence[str]) -> dict[str, str]:
    """Return the items for these keys. With no keys, they say that a pin is still to come."""
    text = ",".join(keys)
    pieces = [text[start : start + _PIECE_LENGTH] for start in range(0, len(text), _PIECE_LENGTH)]
    numbered = {f"{_COUNT}-{number}": piece for number, piece in enumerate(pieces)}
    return {_COUNT: str(len(pieces)), **numbered}


def keys_in(metadata: Mapping[str, str]) -> tuple[str, ...]:
    count = metadata.get(_COUNT, "")
    if not count.isdecimal():
        return ()
    names = (f"{_COUNT}-{number}" for number in range(int(count)))
    text = "".join(metadata[name] for name in itertools.takewhile(metadata.__contains__, names))
    return tuple(filter(_KEY.fullmatch, text.split(",")))


def is_pending(metadata: Mapping[str, str]) -> bool:
    """Say whether the server was launched to have its keys pinned, and has none yet."""
    return _COUNT in metadata and not keys_in(metadata)
