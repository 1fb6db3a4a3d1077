import socket
import threading
from pathlib import Path

import pytest

from nodeyard.sdk import (
    Connection,
    Context,
    Driver,
    DriverError,
    Instance,
    Listing,
    NodeDeleter,
    NodeLauncher,
    NotFound,
    Options,
    Owner,
    QuotaSupport,
    RateLimited,
    Rejected,
    Resource,
    State,
)
from nodeyard.testing import VirtualClock

OWNER = Owner(installation="us", provider="p", node="n-1")


class Library(Driver):
    def classify(self, error):
        return NotFound() if isinstance(error, KeyError) else super().classify(error)


@pytest.fixture
def driver():
    context = Context(
        provider="p", state_dir=Path(), clock=VirtualClock(), spawn=lambda task: task()
    )
    return Library(Options(), {"small": Options()}, context)


def make(base, driver, **methods):
    """Return a capability with these methods, and stand-ins for the other abstract ones."""
    return type("Made", (base,), dict.fromkeys(base.__abstractmethods__) | methods)(driver)


def instance(name, tags=None, **fields):
    return Instance(
        id=name, tags=OWNER.tags() if tags is None else tags, state=State.RUNNING, **fields
    )


def test_observe_splits_ours_from_the_rest_by_all_three_tags(driver):
    tags = OWNER.tags()
    foreign = (
        instance("untagged", {}),
        instance("rival", tags | {"nodeyard-installation": "them"}),
        instance("sibling", tags | {"nodeyard-provider": "q"}),
        instance("half", {"nodeyard-installation": "us", "nodeyard-provider": "p"}),
    )
    listed = [instance("ours"), *foreign, instance("ours")]
    launcher = make(NodeLauncher, driver, list_instances=lambda self: iter(listed))
    assert launcher.observe("us") == Listing(
        ours=(instance("ours"),), foreign=foreign, installation="us"
    )


@pytest.mark.parametrize(
    ("listed", "cause"),
    [
        (lambda: [{"id": "a"}], "gave a dict"),
        (lambda: None, "not iterable"),
        (lambda: [instance("a"), instance("a", {})], "the id a to two instances"),
        (lambda: [instance("")], "at least 1 character"),
        (lambda: [instance("a", cost={"cores": float("nan")})], "not a valid amount"),
    ],
)
def test_a_listing_that_makes_no_sense_is_a_failed_listing(driver, listed, cause):
    with pytest.raises(DriverError, match=cause):
        make(NodeLauncher, driver, list_instances=lambda self: listed()).observe("us")


def test_remove_touches_nothing_unless_all_of_it_is_the_owners(driver):
    deleted = []
    deleter = make(NodeDeleter, driver, delete=lambda self, each: deleted.append(each))
    with pytest.raises(Rejected, match="port-1 does not carry"):
        deleter.remove(OWNER, [instance("a")], [Resource(kind="port", id="port-1", tags={})])
    assert deleted == []


def test_remove_takes_the_librarys_not_found_for_success(driver):
    present = {"b": 1}
    deleter = make(NodeDeleter, driver, delete=lambda self, each: present.pop(each.id))
    deleter.remove(OWNER, [instance("a"), instance("b")])
    assert present == {}


def test_a_call_counts_down_to_its_deadline_and_an_inner_one_cannot_extend_it(driver):
    context = driver.context

    def overrun():
        with driver.call():
            context.clock.advance(50)
            with driver.call():
                assert context.remaining() == 10
                context.clock.advance(10)
                context.remaining()

    with pytest.raises(DriverError, match="passed its deadline") as failure:
        overrun()
    assert failure.value.kind == "timeout"


def test_retry_after_keeps_every_later_call_from_starting(driver):
    with pytest.raises(RateLimited), driver.call():
        raise RateLimited(retry_after=30)
    driver.context.clock.advance(29)
    with pytest.raises(RateLimited), driver.call():
        pytest.fail("the call must not start")


def test_a_snapshot_sums_foreign_costs_and_reads_minus_one_as_unlimited(driver):
    quota = make(
        QuotaSupport,
        driver,
        limits=lambda self: {"cores": 10, "instances": -1},
        cost=lambda self, label, options: {"cores": 2},
    )
    foreign = (instance("a", {}, cost={"cores": 3}), instance("b", {}))
    snapshot = quota.snapshot(Listing(ours=(instance("c", cost={"cores": 2}),), foreign=foreign))
    assert snapshot.limits == {"cores": 10}
    assert snapshot.foreign == {"instances": 2, "cores": 3}
    assert snapshot.costs == {"small": {"instances": 1, "cores": 2}}


@pytest.mark.parametrize(
    ("greeting", "ready"),
    [(b"hello\r\nSSH-2.0-x\r\n", True), (b"HTTP/1.1 400\r\n", False), (b"", False)],
)
def test_the_default_probe_waits_for_ssh_to_answer(driver, greeting, ready):
    def greet():
        with listener.accept()[0] as peer:
            peer.sendall(greeting)

    launcher = make(NodeLauncher, driver)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        link = Connection(type="ssh", address="127.0.0.1", port=listener.getsockname()[1])
        greeter = threading.Thread(target=greet)
        greeter.start()
        assert launcher.probe(instance("a", connection=link)) is ready
        greeter.join()
    assert launcher.probe(instance("a", connection=Connection(type="pod"))) is True
