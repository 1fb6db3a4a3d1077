"""What the user chooses through the environment."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from openstack_lab.errors import LabError

_CORE = ("keystone", "glance", "placement", "neutron", "nova")
_EXTRAS = ("heat", "cinder", "swift")
LISTENERS = (
    *_CORE,
    *_EXTRAS,
    "swift-account",
    "swift-container",
    "swift-object",
    "mariadb",
    "rabbitmq",
    "unused",
    "nova-unified",
)
"""Who has which port, counted from the first."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Settings:
    services: tuple[str, ...]
    """The OpenStack services to run."""
    first_port: int
    token_seconds: int
    page_size: int

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Self:
        extras = environment.get("LAB_WITH", "").replace(",", " ").split()
        for name in extras:
            if name not in _EXTRAS:
                raise LabError(f"LAB_WITH takes heat, cinder and swift, not {name!r}")
        return cls(
            services=(*_CORE, *(name for name in _EXTRAS if name in extras)),
            first_port=_number(environment, "LAB_PORT", 15000, most=65536 - len(LISTENERS)),
            token_seconds=_number(environment, "LAB_TOKEN_TTL", 3600, most=1_000_000_000),
            page_size=_number(environment, "LAB_PAGE_SIZE", 1000, most=1_000_000),
        )


def state_directory(environment: Mapping[str, str]) -> Path:
    default = Path(environment.get("TMPDIR") or "/tmp", "openstack-lab")
    directory = Path(environment.get("LAB_DIR") or default).resolve()
    # The path goes unquoted into config files and shell scripts.
    if not re.fullmatch(r"[\w./+-]+", str(directory)):
        raise LabError("LAB_DIR may hold only letters, digits and . / + - _")
    return directory


def _number(environment: Mapping[str, str], name: str, default: int, *, most: int) -> int:
    text = environment.get(name) or str(default)
    if not (re.fullmatch(r"[0-9]{1,10}", text) and 1 <= int(text) <= most):
        raise LabError(f"{name} takes a whole number from 1 to {most}, not {text!r}")
    return int(text)
