"""Fail-over among the servers of one service."""

from collections.abc import Callable, Sequence
from typing import TypeVar
from urllib.parse import urlsplit

from pydantic import ValidationError

from nodeyard.sdk import DriverError, Refusal
from nodeyard_mesos.errors import Trouble

T = TypeVar("T")


class Servers:
    def __init__(self, name: str, urls: Sequence[str]) -> None:
        self._name = name
        self._urls = list(dict.fromkeys(urls))
        self._first = 0

    def ask(self, request: Callable[[str], T], *, once: bool = False) -> T:
        """Return the first answer to `request`, beginning with the server that gave the last.

        With `once`, a request that may have arrived is not sent again.
        """
        first = self._first
        untried, troubles = self._urls[first:] + self._urls[:first], dict[str, Trouble]()
        while untried:
            url = untried.pop(0)
            try:
                answer = _understood(request, url)
            except Trouble as trouble:
                troubles[url] = trouble
                self._first = (self._urls.index(url) + 1) % len(self._urls)
                if once and trouble.arrived:
                    break
                # A redirect only chooses among our own servers, so credentials go to no other.
                leader = trouble.leader.lower()
                untried.sort(key=lambda other: _address(other) != leader)
            except TimeoutError as late:
                if not troubles:
                    raise
                raise DriverError(f"{self._story(troubles)}; then {late}") from late
            else:
                self._first = self._urls.index(url)
                return answer
        arrived = any(trouble.arrived for trouble in troubles.values())
        raise (DriverError if arrived else Refusal)(self._story(troubles))

    def _story(self, troubles: dict[str, Trouble]) -> str:
        ours = {_address(url) for url in self._urls}
        causes = (
            f"{url}: {f'redirects to {each.leader}' if each.leader.lower() in ours else each}"
            for url, each in troubles.items()
        )
        return f"{self._name} is unavailable ({'; '.join(causes)})"


def _address(url: str) -> str:
    return urlsplit(url).netloc.lower()


def _understood(request: Callable[[str], T], url: str) -> T:
    try:
        return request(url)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "the whole"
        raise Trouble(
            f"its answer is not as expected ({place}: {fault['msg']})", arrived=True
        ) from None
