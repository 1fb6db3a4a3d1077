from contextlib import suppress

import pytest

from nodeyard.sdk import DriverError, NotFound, QuotaExceeded, RateLimited
from nodeyard.testing import VirtualClock
from nodeyard_fake import Behaviour, FakeCloud

ONE = {"instances": 1}


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
def make(clock):
    return lambda seed=0, directory=None, **behaviour: FakeCloud(
        Behaviour(**behaviour), seed=seed, clock=clock, directory=directory
    )


def test_the_same_seed_gives_the_same_faults(make):
    def faults(seed):
        cloud = make(seed, faults={"launch_error": 0.3, "lost_reply": 0.3})
        for _ in range(40):
            with suppress(DriverError, ConnectionError):
                cloud.create("server", "s", {}, ONE)
        return [type(call.error).__name__ for call in cloud.calls]

    assert faults(1) == faults(1) != faults(2)
    assert set(faults(1)) == {"NoneType", "DriverError", "ConnectionResetError"}


def test_a_new_server_is_listed_late_and_a_deleted_one_goes_slowly(make, clock):
    cloud = make(listing_lag=10, delete_time=5)
    server = cloud.create("server", "s", {}, ONE)
    clock.advance(9.9)
    assert cloud.list("server") == []
    clock.advance(0.2)
    cloud.delete("server", server.id)
    clock.advance(4.9)
    assert ([each.id for each in cloud.list("server")], cloud.used()) == ([server.id], ONE)
    clock.advance(0.2)
    assert (cloud.list("server"), cloud.used()) == ([], {"instances": 0})
    with pytest.raises(NotFound):
        cloud.delete("server", server.id)


@pytest.mark.parametrize("kind", ["server", "port", "volume", "address", "image"])
def test_each_kind_has_tags_and_quota_that_other_tenants_share(make, kind):
    cloud = make(quota={"things": 3}, foreign={"things": 1})
    cloud.plant(kind, cost={"things": 1})
    ours = cloud.create(kind, "x", {"owner": "us"}, {"things": 1})
    with pytest.raises(QuotaExceeded, match="things"):
        cloud.create(kind, "y", {}, {"things": 1})
    assert cloud.list(kind, {"owner": "us"}) == [ours]
    cloud.behave(ignores_filters=True)
    assert len(cloud.list(kind, {"owner": "us"})) == 2


def test_a_partial_listing_leaves_something_out(make):
    cloud = make(faults={"partial_listing": 1})
    for _ in range(5):
        cloud.plant("server")
    assert all(len(cloud.list("server")) < 5 for _ in range(20))


@pytest.mark.parametrize("after", [False, True])
def test_a_scripted_failure_comes_before_or_after_the_effect(make, after):
    cloud = make()
    cloud.fail("create", KeyboardInterrupt(), after=after)
    with pytest.raises(KeyboardInterrupt):
        cloud.create("server", "s", {}, ONE)
    assert len(cloud.list("server")) == after


def test_an_early_call_restarts_a_rate_limit(make, clock):
    cloud = make(retry_after=120)
    cloud.throttle()
    for _ in range(3):
        clock.advance(119)
        with pytest.raises(RateLimited) as refusal:
            cloud.limits()
        assert refusal.value.retry_after == 120
    clock.advance(121)
    assert cloud.limits() == {}


def test_on_disk_it_has_a_file_for_each_live_instance_and_outlives_its_object(make, tmp_path):
    first = make(directory=tmp_path)
    kept, deleted, removed = (first.create("server", "s", {"a": "b"}, ONE) for _ in range(3))
    first.create("port", "p", {}, {})
    first.delete("server", deleted.id)
    assert {file.stem for file in (tmp_path / "instances").iterdir()} == {kept.id, removed.id}

    (tmp_path / "instances" / f"{removed.id}.json").unlink()
    assert first.list("server") == make(directory=tmp_path).list("server") == [kept]
    assert first.used() == ONE
