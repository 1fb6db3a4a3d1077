"""The cases as a pytest class."""

import inspect
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

from nodeyard.sdk import Driver
from nodeyard.testing import configs
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.runner import CASES, Case, run_case


class DriverConformance:
    """Subclass this as `Test…` and set `config`, to get one test for each conformance case."""

    config: ClassVar[configs.GivenConfig]
    """A mapping, or the path of a config file relative to the test's own file."""
    provider: ClassVar[str | None] = None
    """The provider to check. The config's first by default."""
    label: ClassVar[str | None] = None
    """The label to launch. The provider's first by default."""
    instances: ClassVar[int] = 5
    """The most instances to have at once. To test paging, set it above the page size."""
    drivers: ClassVar[Mapping[str, type[Driver]]] = {}
    """Classes by name, for drivers that are not installed."""

    _harness: ClassVar[Harness]
    _opened: ClassVar[ExitStack]

    @classmethod
    def setup_class(cls) -> None:
        with ExitStack() as opened:
            directory, given = configs.temporary_directory(), cls.config
            opened.callback(shutil.rmtree, directory)
            if not isinstance(given, Mapping):
                given = Path(inspect.getfile(cls)).parent / given
            config = configs.load(given, directory, cls.drivers)
            provider = cls.provider or next(iter(config.providers), "")
            harness = Harness(config, provider, label=cls.label, instances=cls.instances)
            cls._harness = opened.enter_context(harness)
            cls._opened = opened.pop_all()

    @classmethod
    def teardown_class(cls) -> None:
        cls._opened.close()


def _as_test(case: Case) -> Callable[[Any], None]:
    def test(self: DriverConformance) -> None:
        import pytest  # imported here, because Nodeyard does not depend on pytest

        result = run_case(self._harness, case)
        if result.outcome == "skipped":
            pytest.skip(f"{result.sentence} Skipped: {result.detail}")
        if result.outcome == "failed":
            pytest.fail(f"{result.sentence}\n{result.detail}", pytrace=False)

    test.__name__, test.__doc__ = f"test_{case.__name__}", case.__doc__
    return test


for _case in CASES:
    setattr(DriverConformance, f"test_{_case.__name__}", _as_test(_case))
