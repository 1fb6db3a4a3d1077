"""Remembers which Marathon runs a provider's apps, by its framework id.

Servers get replaced, so their URLs cannot identify it. If the driver reached another Marathon, it
would list none of the apps, so their nodes would count as lost and the apps would leak.
"""

import threading

from nodeyard.sdk import Context
from nodeyard_mesos.errors import ServerError


class FrameworkIdFile:
    """A file that holds Marathon's framework id for as long as the provider has apps."""

    def __init__(self, context: Context) -> None:
        self._file = context.state_dir / f"{context.provider}.framework-id"
        self._lock = threading.Lock()

    def require(self, framework_id: str) -> None:
        if (known := self.read()) not in ("", framework_id):
            raise ServerError(
                f"it is the framework {framework_id or '(none)'}, but the provider's apps are on "
                f"{known}; if that Marathon is gone for good, remove {self._file}",
                arrived=False,
            )

    def save(self, framework_id: str) -> None:
        with self._lock:
            if framework_id and not self.read():
                self._file.parent.mkdir(parents=True, exist_ok=True)
                draft = self._file.with_name(f"{self._file.name}.new")
                draft.write_text(f"{framework_id}\n", "utf-8")
                draft.replace(self._file)

    def remove(self) -> None:
        self._file.unlink(missing_ok=True)

    def read(self) -> str:
        try:
            return self._file.read_text("utf-8").strip()
        except FileNotFoundError:
            return ""
