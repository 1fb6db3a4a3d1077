"""The cases as a pytest class."""

import inspect
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

from nodeyard.sdk import Driver
from nodeyard.testing import configs
from nodeyard.testing.conformance.blind_spots import blind_spots
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.plan import announce
from nodeyard.testing.conformance.runner import CASES, Case, Result, run_case


class DriverConformance:
    """Subclass this as `Test…` and set `config`, to get one test for each conformance case."""

    config: ClassVar[configs.GivenConfig]
    """A mapping, or the path of a config file relative to the test's own file."""
    provider: ClassVar[str | None] = None
    """The provider to check. The config's first by default."""
    label: ClassVar[str | None] = None
    """The only label to launch. By default all, and most cases launch the first."""
    instances: ClassVar[int] = 5
    """The most instances to have at once. To test paging, set it above the page size."""
    intercept: ClassVar[str | None] = None
    """The provider option that holds the cloud's URL. The kit then breaks requests to it."""
    drivers: ClassVar[Mapping[str, type[Driver]]] = {}
    """Classes by name, for drivers that are not installed."""

    _harness: ClassVar[Harness]
    _opened: ClassVar[ExitStack]
    _results: ClassVar[list[Result]]
    _notice: ClassVar[str | None]

    @classmethod
    def setup_class(cls) -> None:
        with ExitStack() as opened:
            directory, given = configs.temporary_directory(), cls.config
            opened.callback(shutil.rmtree, directory)
            if not isinstance(given, Mapping):
                given = Path(inspect.getfile(cls)).parent / given
            config = configs.load(given, directory, cls.drivers)
            provider = cls.provider or next(iter(config.providers), "")
            harness = Harness(
                config, provider, label=cls.label, instances=cls.instances, intercept=cls.intercept
            )
            cls._harness = opened.enter_context(harness)
            cls._results, cls._notice = [], announce(harness)
            cls._opened = opened.pop_all()

    @classmethod
    def teardown_class(cls) -> None:
        cls._opened.close()

    def _say(self, request: Any, *lines: str) -> None:
        """Write to pytest's terminal, past its capture of the output."""
        plugins = request.config.pluginmanager
        terminal, capture = map(plugins.get_plugin, ("terminalreporter", "capturemanager"))
        if terminal and capture:
            with capture.global_and_fixture_disabled():
                terminal.write("".join(f"\n{line}" for line in lines) + "\n")


def _as_test(case: Case) -> Callable[[Any, Any], None]:
    def test(self: DriverConformance, request: Any) -> None:
        import pytest  # imported here, because Nodeyard does not depend on pytest

        harness = self._harness
        if not self._results:
            self._say(request, f"Checking provider {harness.provider}: {self._notice}.")
        self._results.append(result := run_case(harness, case))
        if case is CASES[-1]:
            spots = (f"- {each}" for each in blind_spots(harness, self._results))
            self._say(request, "The kit could not see:", *spots)
        if result.outcome == "skipped":
            pytest.skip(f"{result.sentence} Skipped: {result.detail}")
        if result.outcome == "failed":
            pytest.fail(f"{result.sentence}\n{result.detail}", pytrace=False)

    test.__name__, test.__doc__ = f"test_{case.__name__}", case.__doc__
    return test


for _case in CASES:
    setattr(DriverConformance, f"test_{_case.__name__}", _as_test(_case))
