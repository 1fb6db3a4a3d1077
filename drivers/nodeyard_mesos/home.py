"""Which Marathon has a provider's apps.

Servers come and go, so their URLs cannot say it. Another Marathon would list none of the apps:
their nodes would be taken for lost, and they would leak.
"""

import threading

from nodeyard.sdk import Context
from nodeyard_mesos.errors import Trouble


class Home:
    """A file that holds Marathon's framework id for as long as the provider has apps."""

    def __init__(self, context: Context) -> None:
        self._file = context.state_dir / f"{context.provider}.framework-id"
        self._lock = threading.Lock()

    def require(self, framework_id: str) -> None:
        if (known := self.framework_id()) not in ("", framework_id):
            raise Trouble(
                f"it is the framework {framework_id or '(none)'}, but the provider's apps are on "
                f"{known}; if that Marathon is gone for good, remove {self._file}",
                arrived=False,
            )

    def settle(self, framework_id: str) -> None:
        with self._lock:
            if framework_id and not self.framework_id():
                self._file.parent.mkdir(parents=True, exist_ok=True)
                draft = self._file.with_name(f"{self._file.name}.new")
                draft.write_text(f"{framework_id}\n", "utf-8")
                draft.replace(self._file)

    def leave(self) -> None:
        self._file.unlink(missing_ok=True)

    def framework_id(self) -> str:
        try:
            return self._file.read_text("utf-8").strip()
        except FileNotFoundError:
            return ""
