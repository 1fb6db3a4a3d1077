from contextlib import nullcontext, suppress

import pytest

from nodeyard.sdk import (
    Context,
    DriverError,
    NoCapacity,
    NotFound,
    QuotaExceeded,
    RateLimited,
    Unsupported,
)
from nodeyard.testing import VirtualClock
from nodeyard_fake import Behaviour, FakeCloud, FakeDriver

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


HOSTS = {name: {"capacity": {"cores": 2}} for name in ("h1", "h2")}
CORE = {"instances": 1, "cores": 1}


def test_a_host_takes_servers_until_it_is_really_full(make):
    host = {"capacity": {"cores": 2}, "overcommit": {"cores": 2}, "usage": {"cores": 1}}
    cloud = make(hosts={"h1": host})
    assert [cloud.create("server", "s", {}, CORE, host="h1").host for _ in range(3)] == ["h1"] * 3
    with pytest.raises(NoCapacity, match="host h1 is short of cores"):
        cloud.create("server", "s", {}, CORE, host="h1")
    with pytest.raises(NoCapacity, match="host h1 is short of gpus"):
        cloud.create("server", "s", {}, {"gpus": 1}, host="h1")
    with pytest.raises(NoCapacity, match="there is no host h9"):
        cloud.create("server", "s", {}, CORE, host="h9")


def test_a_core_is_not_pinned_twice(make):
    cloud = make(hosts={"h1": {"resources": {"cpumem": {"capacity": {"cpu_map": {"0": 100}}}}}})
    pinned = {"cpumem": {"cpu_map": {"0": 60}}}
    assert cloud.create("server", "s", {}, CORE, host="h1", allocation=pinned).allocation == pinned
    with pytest.raises(NoCapacity, match="short of core 0"):
        cloud.create("server", "s", {}, CORE, host="h1", allocation=pinned)


def test_a_dead_host_keeps_its_deleted_servers_until_it_is_back(make, tmp_path):
    cloud, other = make(directory=tmp_path, hosts=HOSTS), make(directory=tmp_path)
    server = cloud.create("server", "s", {}, CORE, host="h1")
    other.kill_host("h1")
    cloud.delete("server", server.id)
    with pytest.raises(NoCapacity, match="host h1 is down"):
        cloud.create("server", "s", {}, CORE, host="h1")
    assert ([each.id for each in cloud.things()], cloud.probe(server.id)) == ([server.id], False)
    other.revive_host("h1")
    assert cloud.things() == []


def test_a_server_may_land_on_the_wrong_host(make):
    cloud = make(hosts=HOSTS, faults={"wrong_host": 1})
    landed = [cloud.create("server", "s", {}, CORE, host="h1").host for _ in range(3)]
    assert landed == ["h2", "h2", "h1"]


@pytest.mark.parametrize(("trouble", "end"), [(None, "h2"), ("fault", "h1"), ("death", "h1")])
def test_a_moving_server_holds_room_on_both_hosts(make, clock, tmp_path, trouble, end):
    faults = {"failed_migration": trouble == "fault"}
    cloud = make(directory=tmp_path, hosts=HOSTS, migration_time=5, faults=faults)
    server = cloud.create("server", "s", {}, {"cores": 2}, host="h1")
    cloud.migrate(server.id, "h2")
    clock.advance(4.9)
    with pytest.raises(NoCapacity, match="no host has capacity"):
        cloud.create("server", "s", {}, CORE)
    if trouble == "death":
        cloud.kill_host("h2")
        cloud.revive_host("h2")
    clock.advance(0.2)
    assert [(each.host, each.moving_to) for each in cloud.list("server")] == [(end, None)]
    assert cloud.create("server", "s", {}, CORE).host != end


def test_a_cloud_may_be_unable_to_migrate(make):
    cloud = make(hosts=HOSTS, live_migration=False)
    with pytest.raises(Unsupported):
        cloud.migrate(cloud.create("server", "s", {}, CORE).id, "h2")


@pytest.mark.parametrize(("policy", "spread"), [("affinity", 1), ("diversity", 2)])
@pytest.mark.parametrize("hosts", [HOSTS, {}])
def test_the_cloud_keeps_a_group_or_refuses(make, policy, spread, hosts):
    cloud = make(hosts=hosts)
    assert cloud.create_group("g", {}, policy) == cloud.create_group("g", {}, policy)
    assert len({cloud.create("server", name, {}, CORE, group="g").host for name in "ab"}) == spread
    with pytest.raises(NoCapacity, match="group g") if hosts else nullcontext():
        cloud.create("server", "c", {}, CORE, group="g")


def test_the_cores_and_volumes_of_other_tenants_are_in_a_hosts_plugin_records(tmp_path):
    pools = {
        "cpumem": {"capacity": {"cpu-map": {"0": 100}}, "usage": {"cpu-map": {"0": "10"}}},
        "volume": {"capacity": {"volumes": {"/a": "9KiB"}}, "usage": {"volumes": {"/a": "1KiB"}}},
    }
    options = FakeDriver.provider_options(hosts={"h1": {"resources": pools}})
    driver = FakeDriver(options, {}, Context(provider="p", state_dir=tmp_path))
    volume = {"volume_plan_request": {"AUTO:/data:rw:1024": {"/a": 1024}}}
    given = {"cpumem": {"cpu_map": {"0": 30}}, "volume": volume}
    driver.cloud.plant("server", host="h1", cost={"cores": 0.3}, allocation=given)
    (host,) = driver.inventory(driver).hosts(driver.launcher(driver).observe("us"))
    assert host.usage == {"cores": 0.3}
    assert [pool["usage"] for pool in host.resources.values()] == [
        {"cpu_map": {"0": 40}},
        {"volumes": {"/a": 2048}},
    ]
