"""The log of the servers that have gone. With a directory, it outlives the process."""

import json
from pathlib import Path


class ServerLog:
    def __init__(self, directory: Path | None) -> None:
        self._file = directory and directory / "servers.log"
        self._seconds = 0.0

    def add(self, server_id: str, created_at: float, gone_at: float) -> None:
        if self._file:
            with self._file.open("a") as file:
                print(
                    json.dumps({"id": server_id, "created": created_at, "gone": gone_at}), file=file
                )
        else:
            self._seconds += gone_at - created_at

    def read(self) -> dict[str, float]:
        """Return seconds by id. A process that was killed may have logged a server twice."""
        if not (self._file and self._file.exists()):
            return {"": self._seconds}
        entries = map(json.loads, self._file.read_text().splitlines())
        return {each["id"]: each["gone"] - each["created"] for each in entries}
