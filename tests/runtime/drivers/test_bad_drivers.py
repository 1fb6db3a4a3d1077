"""A driver that returns nonsense, or hangs, harms only its own provider."""

import itertools
import threading

import pytest

from nodeyard.client import APIError
from nodeyard.config.errors import ConfigError
from nodeyard.runtime.drivers import factory
from nodeyard.sdk import Instance, State
from nodeyard.testing import Server
from nodeyard.util import limits
from nodeyard_fake import FakeDriver
from tests.support.simulation import driver_with, provider

SURROGATE = "\ud800"
STRANGER = Instance(id="x", tags={}, state=State.RUNNING)


def throw(error):
    def method(*_):
        raise error

    return method


NONSENSE = {
    "a listing of text": ("launcher", "list_instances", lambda self: "abc"),
    "an endless listing": ("launcher", "list_instances", lambda self: itertools.repeat(STRANGER)),
    "an exit": ("launcher", "list_instances", throw(SystemExit(1))),
    "an error that is no text": ("launcher", "launch", throw(OSError(SURROGATE * 10_000))),
    "an id that is no text": ("launcher", "launch", lambda self, spec: SURROGATE),
    "somebody else's instance": ("launcher", "launch", lambda self, spec: STRANGER),
    "a probe that raises": ("launcher", "probe", throw(ZeroDivisionError())),
    "limits that are a list": ("quota", "limits", lambda self: [1]),
    "a cost that is no number": ("quota", "cost", lambda self, *_: {"cores": float("nan")}),
    "a resource that is no text": ("quota", "cost", lambda self, *_: {SURROGATE: 1}),
    "negative foreign use": ("quota", "foreign_usage", lambda self, seen: {"cores": -5}),
}


@pytest.mark.parametrize("fault", NONSENSE)
def test_nonsense_sends_leases_to_the_next_provider(simulate, monkeypatch, fault):
    monkeypatch.setattr(limits, "LISTED", 100)
    part, name, bad = NONSENSE[fault]
    good = getattr(getattr(FakeDriver, part), name)

    def method(self, *arguments):
        return (bad if self.context.provider == "bad" else good)(self, *arguments)

    providers = {"bad": provider(priority=1, launch_timeout="1m"), "good": provider()}
    sim = simulate(providers, driver=driver_with(part, **{name: method}))
    assert sim.node_of(sim.active()).provider == "good"


@pytest.mark.parametrize(
    "member", [{"listing_lag": None}, {"poll_interval": 0}, {"location": lambda self: 1}]
)
def test_nonsense_in_a_drivers_attributes_is_a_config_error(simulate, member):
    def set_up(self, *arguments):
        FakeDriver.__init__(self, *arguments)
        vars(self).pop("listing_lag")

    with pytest.raises(ConfigError, match="the driver 'fake' of provider cloud cannot be set up"):
        simulate(driver=type("Odd", (FakeDriver,), member | {"__init__": set_up}))


@pytest.fixture
def hang():
    over = threading.Event()
    yield lambda *_: over.wait()
    over.set()


def test_a_constructor_that_hangs_is_a_config_error(simulate, monkeypatch, hang):
    monkeypatch.setattr(factory, "_CONSTRUCTOR_SECONDS", 0.05)
    with pytest.raises(ConfigError, match="did not return within"):
        simulate(driver=driver_with("launcher", __init__=hang))


@pytest.mark.slow
def test_real_threads_that_hang_in_one_driver_leave_another_serving(hang):
    # On closing, the server waits for the listing that hangs, up to the longest delete-timeout.
    providers = {
        "stuck": {"driver": "stuck", "labels": {"a": {}}, "delete-timeout": "10s"},
        "odd": {"driver": "odd", "labels": {"b": {}}, "delete-timeout": "10s"},
    }
    drivers = {
        "stuck": driver_with("launcher", list_instances=hang),
        "odd": driver_with("launcher", execute=lambda self, *_: "no process"),
    }
    with Server({"providers": providers}, drivers=drivers) as server:
        server.client.create_lease("a")
        with (
            server.client.lease("b") as lease,
            pytest.raises(APIError, match="must return a Process"),
        ):
            lease.run(["true"])
