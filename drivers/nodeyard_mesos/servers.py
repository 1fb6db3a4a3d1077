"""Fail-over among the servers of one service."""

from collections.abc import Callable, Sequence
from typing import TypeVar
from urllib.parse import urlsplit

from pydantic import ValidationError

from nodeyard.sdk import DriverError, Refusal
from nodeyard_mesos.errors import ServerError

T = TypeVar("T")


class Servers:
    def __init__(self, name: str, urls: Sequence[str]) -> None:
        self._name = name
        self._urls = list(dict.fromkeys(urls))
        self._first = 0

    def ask(self, request: Callable[[str], T], *, once: bool = False) -> T:
        """Send `request` to each server until one answers, starting with the last that did.

        With `once`, a request that may have arrived is not sent again.
        """
        first = self._first
        untried, failures = self._urls[first:] + self._urls[:first], dict[str, ServerError]()
        while untried:
            url = untried.pop(0)
            try:
                answer = _validated(request, url)
            except ServerError as failure:
                failures[url] = failure
                self._first = (self._urls.index(url) + 1) % len(self._urls)
                if once and failure.arrived:
                    break
                # Follow a redirect only to a configured server, so credentials go nowhere else.
                leader = failure.leader.lower()
                untried.sort(key=lambda other: _address(other) != leader)
            except TimeoutError as late:
                if not failures:
                    raise
                raise DriverError(f"{self._summary(failures)}; then {late}") from late
            else:
                self._first = self._urls.index(url)
                return answer
        arrived = any(failure.arrived for failure in failures.values())
        raise (DriverError if arrived else Refusal)(self._summary(failures))

    def _summary(self, failures: dict[str, ServerError]) -> str:
        ours = {_address(url) for url in self._urls}
        causes = (
            f"{url}: {f'redirects to {each.leader}' if each.leader.lower() in ours else each}"
            for url, each in failures.items()
        )
        return f"{self._name} is unavailable ({'; '.join(causes)})"


def _address(url: str) -> str:
    return urlsplit(url).netloc.lower()


def _validated(request: Callable[[str], T], url: str) -> T:
    try:
        return request(url)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "the whole"
        raise ServerError(
            f"its answer is not as expected ({place}: {fault['msg']})", arrived=True
        ) from None
