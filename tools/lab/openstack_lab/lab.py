"""One lab: its state directory, ports and passwords."""

import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from openstack_lab.settings import LISTENERS, Settings

ADDRESS = "127.0.0.1"
REGION = "RegionOne"


@dataclass(frozen=True, slots=True)
class Lab:
    directory: Path
    settings: Settings
    ports: Mapping[str, int]
    passwords: Mapping[str, str] = field(repr=False)

    @classmethod
    def open(cls, directory: Path, settings: Settings) -> Self:
        """Ports and passwords are chosen once, because the databases record them."""
        record = directory / "lab.json"
        if not record.exists():
            passwords = {user: secrets.token_hex(16) for user in ("admin", "demo", "service")}
            record.write_text(json.dumps({"port": settings.first_port, "passwords": passwords}))
        saved = json.loads(record.read_text())
        ports = {name: port for port, name in enumerate(LISTENERS, saved["port"])}
        return cls(directory, settings, ports, saved["passwords"])

    def url(self, service: str) -> str:
        return f"http://{ADDRESS}:{self.ports[service]}"

    def folder(self, path: str) -> Path:
        """Return a folder of the state directory, which is made if need be."""
        folder = self.directory / path
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def log(self, name: str) -> Path:
        return self.folder("log") / f"{name}.log"

    def write(self, path: str, text: str) -> Path:
        file = self.directory / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def is_done(self, step: str) -> bool:
        return (self.directory / "done" / step).exists()

    def mark_done(self, step: str) -> None:
        self.write(f"done/{step}", "")
