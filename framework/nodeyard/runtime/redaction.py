"""Keeping secrets out of errors, events and logs."""

import threading
from collections.abc import Iterable

# Redacting a shorter secret would mangle every message, and hide almost nothing.
_MIN_LENGTH = 4


class Redactor:
    def __init__(self) -> None:
        self._secrets: list[str] = []
        self._lock = threading.Lock()

    def learn(self, secrets: Iterable[str]) -> None:
        """Add secrets. None is ever forgotten, since a draining provider may still use it."""
        spellings = {form for secret in secrets for form in (secret, repr(secret)[1:-1])}
        with self._lock:
            known = {*self._secrets, *(form for form in spellings if len(form) >= _MIN_LENGTH)}
            self._secrets = sorted(known, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text
