import os
import signal
from contextlib import closing

import pytest
from hypothesis import settings

from nodeyard_fake import FakeDriver

pytest.register_assert_rewrite("tests.support")

from tests.support.processes import Yard  # noqa: E402
from tests.support.simulation import Simulation, provider  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No test may find real credentials for AWS, or ask the metadata address for them.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
}

# A run in the background starts with these ignored, and every child would inherit that.
# A child does not inherit a handler.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def _own_surroundings(tmp_path, monkeypatch):
    """Keep every test away from the developer's own server and state."""
    for name in [name for name in os.environ if name.startswith("NODEYARD_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg-state"))


@pytest.fixture
def simulate(tmp_path):
    """Start a simulation: with one provider, `cloud`, made from the keywords, or with several."""

    def start(providers=None, pools=None, driver=FakeDriver, start=True, sections=None, **settings):
        providers = providers or {"cloud": provider(**settings)}
        return Simulation(tmp_path, providers, pools, driver, start, **sections or {})

    return start


@pytest.fixture
def yard(tmp_path):
    """A place for a real server, which the test configures and starts."""
    with closing(Yard(tmp_path)) as place:
        yield place


def pytest_itemcollected(item):
    if item.path.parent.name == "cli":
        item.add_marker("slow")
