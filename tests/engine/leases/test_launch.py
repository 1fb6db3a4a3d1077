import math

import pytest

from nodeyard.engine.state.calls import Check, Launch, Remove
from nodeyard.sdk import AuthFailed, DriverError, QuotaExceeded
from nodeyard.services.providers import provider_view
from nodeyard_fake import FakeDriver
from tests.support.simulation import Crash, driver_with, provider


def test_nothing_is_called_that_was_not_committed(simulate):
    sim = simulate()

    def die():
        raise Crash

    sim.store.before_commit = die
    with pytest.raises(Crash):
        sim.lease()
    sim.store.before_commit = lambda: None
    sim.restart()
    sim.run(60)
    assert sim.calls("create") == []
    assert sim.state.leases == {}


def test_a_node_is_not_ready_until_it_passes_the_probe(simulate):
    sim = simulate(options={"faults": {"never-ready": 1}})
    lease = sim.lease()
    sim.run(100)
    assert "does not pass the readiness check" in sim.explain(lease)
    sim.cloud.change(sim.servers()[0].id, answers=True)
    assert sim.until_state(lease, "active") < 15


def test_ready_check_none_turns_the_probe_off(simulate):
    sim = simulate(options={"faults": {"never-ready": 1}}, ready_check="none")
    assert sim.until_state(sim.lease(), "active") < 1


def test_a_node_fails_at_its_launch_timeout_and_not_before(simulate):
    sim = simulate(options={"boot_time": "1h"}, launch_timeout="2m", launch_retries=0)
    lease = sim.lease()
    assert sim.until_state(lease, "failed") == pytest.approx(120)
    assert sim.reason_of(lease).endswith("it was not ready within 2m")
    assert sim.kinds("node.launch-failed")[0].details == {"error": "timeout"}


def test_a_launch_of_unknown_outcome_counts_until_two_late_enough_listings_miss_it(simulate):
    sim = simulate(limits={"instances": 1}, options={"listing_lag": "60s"})
    sim.cloud.fail("create server", ConnectionResetError())
    sim.active()
    first, second = (call.time for call in sim.calls("create server"))
    listings = [call.time for call in sim.calls("list server")]
    assert sum(first + 60 < time < second for time in listings) >= 2


def test_an_instance_that_arrives_after_it_was_given_up_is_swept(simulate):
    sim = simulate()
    sim.cloud.behave(listing_lag=300)  # far more than the driver says
    sim.cloud.fail("create server", ConnectionResetError(), after=True)
    lease = sim.lease()
    sim.run(0.5)
    sim.cloud.behave(listing_lag=0)
    sim.run(400)
    assert [server.id for server in sim.servers()] == [sim.node_of(lease).instance_id]
    assert len(sim.kinds("node.leaked")) == 1


def test_a_hung_launch_keeps_its_quota_while_its_lease_moves_on(simulate):
    sim = simulate({"hangs": provider(limits={"instances": 1}), "sound": provider(priority=200)})
    sim.hangs = lambda call: isinstance(call, Launch) and call.provider == "hangs"
    lease = sim.lease()
    assert sim.until_state(lease, "active") < 70
    sim.run(1000)
    assert sim.node_of(sim.active()).provider == "sound"
    assert "stuck-delete" in sim.alarms()

    sim.unhang()
    sim.run(60)
    assert len(sim.calls("create server")) == 1
    assert sim.servers("hangs") == []
    assert sim.alarms() == {}


@pytest.mark.parametrize("settings", [{}, {"idle_poll_interval": "5m"}, {"call_timeout": "10s"}])
def test_a_launch_that_worked_but_never_answers_is_adopted(simulate, settings):
    sim = simulate(**settings)
    sim.run(3)
    delays = iter([0.01, 10_000])
    sim.latency = lambda call: next(delays) if isinstance(call, Launch) else 0.01
    assert sim.until_state(sim.lease(), "active") < 80
    assert len(sim.calls("create server")) == len(sim.servers()) == 1


def test_a_slow_probe_of_a_node_that_is_gone_delays_no_listing(simulate):
    sim, probed = simulate(options={"boot_time": "3s"}, idle_poll_interval="5m"), {}

    def latency(call):
        is_first = isinstance(call, Check) and probed.setdefault("node", call.owner) == call.owner
        return 55 if is_first else 0.01

    sim.latency, first = latency, sim.lease()
    sim.until(lambda: probed)
    sim.release(first)
    sim.until(lambda: not sim.nodes())
    assert sim.until_state(sim.lease(), "active") < 5


def test_hung_launches_stall_neither_listing_nor_deleting(simulate):
    sim = simulate(workers=2)
    lease = sim.active()
    sim.hangs = lambda call: isinstance(call, Launch)
    sim.lease({"small": 5})
    sim.run(100)
    assert provider_view(sim.state.providers["cloud"]).reason == "all of its launch calls hang"
    sim.release(lease)
    assert sim.until(lambda: not sim.servers()) < 1


def test_a_hung_delete_is_tried_again_on_another_worker(simulate):
    sim = simulate()
    lease = sim.active()
    sim.hangs = lambda call: isinstance(call, Remove)
    sim.release(lease)
    sim.run(1)
    sim.hangs = lambda call: False
    assert 60 < sim.until(lambda: not sim.nodes()) < 100


def test_a_delete_that_keeps_failing_backs_off_and_raises_an_alarm(simulate):
    sim = simulate()
    lease = sim.active()
    sim.cloud.fail("delete server", DriverError("it is locked"), times=math.inf)
    sim.release(lease)
    sim.run(599)
    assert sim.alarms() == {}
    sim.run(2)
    assert sim.alarms()["stuck-delete"].endswith("is not gone after 10m: it is locked")
    assert 5 < len(sim.calls("delete server")) < 15

    sim.cloud.mend()
    sim.run(120)
    assert (sim.nodes(), sim.alarms()) == ([], {})


def test_side_resources_go_after_their_server_and_in_the_drivers_order(simulate):
    sim = simulate(
        labels={"small": {"ports": 1, "volume": "1GiB", "address": True}},
        options={"delete_time": "3s"},
    )
    sim.release(sim.active())
    sim.until(lambda: not sim.nodes())
    server, *rest = sim.calls("delete")
    assert [call.name for call in rest] == ["delete address", "delete port", "delete volume"]
    assert rest[0].time >= server.time + 3


def test_a_duplicate_instance_is_counted_and_goes_with_its_node(simulate):
    sim = simulate(limits={"instances": 2})
    lease = sim.active()
    sim.cloud.plant("server", sim.tags(sim.node_of(lease).id))
    sim.run(40)
    waiting = sim.lease()
    sim.run(100)
    assert (sim.state_of(waiting), len(sim.servers())) == ("pending", 2)
    sim.release(lease)
    sim.run(100)
    assert [server.id for server in sim.servers()] == [sim.node_of(waiting).instance_id]


def test_a_wrong_id_from_launch_gets_nobody_elses_server_deleted(simulate):
    def launch(self, spec):
        FakeDriver.launcher.launch(self, spec)
        return theirs.id

    sim = simulate(driver=driver_with("launcher", launch=launch), launch_retries=0)
    theirs = sim.cloud.plant("server")
    sim.until_state(sim.lease(), "failed")
    sim.run(100)
    assert sim.servers() == [theirs]


@pytest.mark.parametrize("nonsense", [None, 7, ""])
def test_nonsense_from_launch_is_an_unknown_outcome(simulate, nonsense):
    def launch(self, spec):
        FakeDriver.launcher.launch(self, spec)
        return nonsense

    sim = simulate(driver=driver_with("launcher", launch=launch))
    sim.active()
    assert "launch must return an id" in sim.kinds("node.uncertain")[0].message
    assert len(sim.servers()) == 1


def test_prepare_is_repeated_until_it_is_done(simulate):
    answers = [False, False, True]
    sim = simulate(driver=driver_with("launcher", prepare=lambda self, spec: answers.pop(0)))
    assert 3 <= sim.until_state(sim.lease(), "active") < 4
    assert answers == []


def test_a_driver_without_quota_support_is_limited_by_the_config_alone(simulate):
    bare = type("Bare", (FakeDriver,), {"quota": None})
    sim = simulate(driver=bare, limits={"instances": 1})
    first, second = sim.active(), sim.lease()
    sim.run(60)
    assert sim.state_of(second) == "pending"
    assert sim.node_of(first).cost == {"instances": 1}


def test_quota_is_read_once_a_minute_however_many_launch(simulate):
    sim = simulate()
    for _ in range(20):
        sim.active()
    assert len(sim.calls("limits")) == 1
    sim.run(600)
    assert 8 <= len(sim.calls("limits")) <= 11


def test_stale_quota_serves_while_it_cannot_be_read(simulate):
    sim = simulate(options={"quota": {"instances": 1}})
    sim.cloud.fail("limits", DriverError("the limits API is down"), times=math.inf)
    sim.run(600)
    first, second = sim.lease(), sim.lease()
    sim.run(60)
    assert sim.states_of(first, second) == ["active", "pending"]
    assert provider_view(sim.state.providers["cloud"]).quota_error == "the limits API is down"


def test_nothing_launches_where_the_quota_has_never_been_read(simulate):
    sim = simulate(start=False)
    sim.cloud.fail("limits", AuthFailed("no rights"), times=3)
    sim.start()
    lease = sim.lease()
    sim.run(2)
    assert "reading its quota failed: no rights" in sim.explain(lease)
    sim.until_state(lease, "active", within=30)


def test_a_refusal_refreshes_the_quota_and_stops_the_queued_launches(simulate):
    sim = simulate(options={"quota": {"instances": 50}}, workers=1)
    sim.cloud.behave(quota={"instances": 2})
    waiting = [sim.lease() for _ in range(20)]
    sim.run(50)
    assert sim.states_of(*waiting) == ["active"] * 2 + ["pending"] * 18
    assert [type(call.error) for call in sim.calls("create") if call.error] == [QuotaExceeded]


def test_queued_launches_are_withdrawn_from_the_back_when_a_limit_shrinks(simulate):
    sim = simulate(workers=1)
    waiting = [sim.lease() for _ in range(6)]
    sim.reload({"cloud": provider(workers=1, limits={"instances": 3})})
    sim.run(60)
    assert sim.states_of(*waiting) == ["active"] * 3 + ["pending"] * 3
    assert len(sim.calls("create server")) == 3


def test_a_label_that_cannot_be_priced_bars_only_itself(simulate):
    def cost(self, label, options):
        if options.cores == 8:
            raise DriverError("no such flavor")
        return {"cores": options.cores}

    sim = simulate(
        labels={"small": {}, "large": {"cores": 8}}, driver=driver_with("quota", cost=cost)
    )
    large = sim.lease("large")
    assert sim.until_state(sim.lease("small"), "active") < 1
    assert "the cost of large is unknown (no such flavor)" in sim.explain(large)


def test_an_idle_provider_is_listed_slowly_and_a_busy_one_quickly(simulate):
    sim = simulate(options={"boot_time": "10s"})
    sim.run(300)
    assert len(sim.calls("list server")) <= 11
    assert sim.until_state(sim.lease(), "active") < 11.5
