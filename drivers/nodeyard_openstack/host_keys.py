"""Pins a new server's SSH host keys, which it takes from the console log.

Injecting a key would put its private half in the user data, which any process in the guest can get
from the metadata service, and it would change the operator's own user data.
"""

import threading
from dataclasses import dataclass

from nodeyard.sdk import Context, DriverError, FirstBoot, NotFound, Rejected, Unsupported
from nodeyard_openstack import console, pins
from nodeyard_openstack.api import NOVA, Api
from nodeyard_openstack.errors import Conflict, Forbidden

_READ_SECONDS = 5.0
_FORGET_SECONDS = 600.0
_OPT_OUT = "to accept any host key, give the label `host-key-checking: false`"
_NOT_YET = f"cloud-init has not yet printed its host keys on the console ({_OPT_OUT})"


@dataclass(frozen=True, slots=True)
class _Reading:
    time: float
    had_keys: bool


class HostKeys:
    def __init__(self, api: Api, context: Context) -> None:
        self._api = api
        self._context = context
        self._readings: dict[str, _Reading] = {}
        self._lock = threading.Lock()

    def pin(self, server_id: str) -> tuple[str, ...]:
        """Pin the keys that the console shows now, and return them."""
        return self._store(server_id, self._read(server_id))

    def pin_after_boot(self, server_id: str, *, check_outcome: bool) -> None:
        """Pin the keys if the first boot is over, or else raise as a probe does.

        With `check_outcome`, the console must not show that cloud-init failed.
        """
        now, earlier = self._context.clock.monotonic(), self._readings.get(server_id)
        # Each reading has a hypervisor send up to 100 KiB, so do not make one for every poll.
        if earlier and now < earlier.time + _READ_SECONDS:
            raise DriverError(_NOT_YET)
        boot = self._read(server_id)
        self._note(server_id, _Reading(now, bool(boot.host_keys)))
        if check_outcome and boot.failure:
            raise Rejected(f"cloud-init failed: {boot.failure}")
        # The last line follows the keys within moments, unless the user data has reworded it.
        if check_outcome and not (boot.finished or (earlier and earlier.had_keys)):
            raise DriverError(_NOT_YET)
        self._store(server_id, boot)

    def _note(self, server_id: str, reading: _Reading) -> None:
        oldest = reading.time - _FORGET_SECONDS
        with self._lock:
            recent = {key: each for key, each in self._readings.items() if each.time > oldest}
            self._readings = recent | {server_id: reading}

    def _read(self, server_id: str) -> FirstBoot:
        try:
            return FirstBoot.of(console.read(self._api, server_id))
        except Conflict as error:
            raise DriverError(f"its console log cannot be read yet: {error}") from None
        except (Forbidden, NotFound, Unsupported) as error:
            if isinstance(error, NotFound) and "console" not in str(error):
                raise
            cause = f"its host keys cannot be read from the console log ({error})"
            raise Rejected(f"{cause}; {_OPT_OUT}") from None

    def _store(self, server_id: str, boot: FirstBoot) -> tuple[str, ...]:
        if not boot.host_keys:
            if boot.finished:
                raise Rejected(f"cloud-init ended without printing its host keys; {_OPT_OUT}")
            raise DriverError(_NOT_YET)
        body = {"metadata": pins.as_metadata(boot.host_keys)}
        try:
            self._api.call(NOVA, "POST", f"/servers/{server_id}/metadata", body)
        except Conflict as error:  # Nova takes no metadata during a reboot or a migration
            raise DriverError(f"its host keys cannot be stored yet: {error}") from None
        except Rejected as error:
            raise Rejected(f"its host keys cannot be stored ({error}); {_OPT_OUT}") from None
        return boot.host_keys
