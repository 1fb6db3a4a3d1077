"""EC2's quotas of vCPUs, of which there is one for each market and group of families."""

import re

from nodeyard_aws.options import ON_DEMAND, SPOT

STANDARD = "standard"

# By group, the codes in Service Quotas for on-demand and for spot instances.
_CODES = {
    STANDARD: ("L-1216C47A", "L-34B43A08"),
    "dl": ("L-6E869C2A", "L-85EED4F7"),
    "f": ("L-74FC7D96", "L-88CF9481"),
    "g": ("L-DB2E81BA", "L-3819A6DF"),
    "hpc": ("L-F7808C92", None),
    "inf": ("L-1945791B", "L-B5D1601B"),
    "p": ("L-417A185B", "L-7212CCBC"),
    "trn": ("L-2C3B7624", "L-6B0D517C"),
    "u": ("L-43DA4232", None),
    "x": ("L-7295265B", "L-E3A00192"),
}
_ALIASES = {"vt": "g", "gr": "g"} | dict.fromkeys([*"acdhimrtz", "im", "is"], STANDARD)


def group_of(instance_type: str) -> str:
    letters = re.split("[^a-z]", instance_type, maxsplit=1)[0]
    return _ALIASES.get(letters, letters)


def resource_name(group: str, market: str) -> str:
    return f"{group}-{market}-cores"


QUOTA_CODES = {
    resource_name(group, market): code
    for group, codes in _CODES.items()
    for market, code in zip((ON_DEMAND, SPOT), codes, strict=True)
    if code
}
