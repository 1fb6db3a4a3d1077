"""Looking at runner pools."""

from collections.abc import Iterator

from nodeyard.client.calls.base import _Calls
from nodeyard.client.types import RunnerPool


class _Runners(_Calls):
    def runner_pools(self) -> Iterator[RunnerPool]:
        """Yield the runner pools that you may see, each with its runners."""
        return self._list(RunnerPool, "runner-pools")
