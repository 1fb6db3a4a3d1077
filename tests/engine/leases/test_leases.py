import pytest

from nodeyard.engine.leases import leases
from nodeyard.engine.state.caller import ADMIN
from nodeyard.engine.state.calls import Grant
from nodeyard.engine.state.errors import Refused
from nodeyard.model.records import Request
from nodeyard.sdk import DriverError, Unsupported
from nodeyard.util import limits
from tests.support.simulation import provider

KEY = "ssh-ed25519 AAAA someone"


def test_a_lease_is_active_only_when_all_of_its_nodes_are(simulate):
    sim = simulate(labels=["small", "large"], options={"boot_time": "10s"})
    lease = sim.lease({"small": 2, "large": 1})
    sim.run(1)
    slow = sim.servers()[0]
    sim.cloud.change(slow.id, running_at=slow.running_at + 100)

    sim.run(60)
    assert sim.state_of(lease) == "pending"
    assert sorted(node.state for node in sim.nodes()) == ["launching", "ready", "ready"]
    sim.until_state(lease, "active")
    assert [node.state for node in sim.nodes()] == ["in-use"] * 3


def test_a_lease_that_does_not_fit_launches_nothing(simulate):
    sim = simulate(limits={"instances": 3})
    sim.active({"small": 2})
    sim.lease({"small": 2})
    sim.run(600)
    assert len(sim.calls("create server")) == 2


def test_the_ttl_starts_when_the_lease_becomes_active(simulate):
    sim = simulate(options={"boot_time": "5m"})
    lease = sim.active(ttl=60)
    assert sim.state.leases[lease].expires_at == pytest.approx(sim.clock.time() + 60, abs=0.01)
    assert sim.until_state(lease, "expired") == pytest.approx(60)


def test_a_renewal_can_set_a_new_ttl_that_lasts(simulate):
    sim = simulate()
    lease = sim.active(ttl=60)
    sim.renew(lease, 600)
    sim.run(300)
    sim.renew(lease)
    assert sim.until_state(lease, "expired") == pytest.approx(600)


def test_renewing_a_pending_lease_starts_no_clock(simulate):
    sim = simulate(options={"boot_time": "5m"})
    lease = sim.lease(ttl=10)
    sim.renew(lease)
    assert sim.until_state(lease, "active") > 299


def test_a_pending_lease_fails_at_its_queue_timeout_and_says_what_was_short(simulate):
    sim = simulate(limits={"instances": 1})
    sim.active()
    sim.lease()
    lease = sim.lease(queue_timeout=90)
    assert sim.until_state(lease, "failed") == pytest.approx(90)
    assert sim.reason_of(lease) == (
        "it was not served within its queue time-out of 1m30s, waiting for capacity "
        "(short of instances on cloud)"
    )


def test_a_cancelled_lease_leaves_nothing(simulate):
    sim = simulate(options={"boot_time": "1m"}, workers=1)
    lease = sim.lease({"small": 5})
    sim.until(lambda: len(sim.servers()) == 2)
    sim.release(lease)
    sim.run(60)
    assert (sim.state_of(lease), sim.reason_of(lease)) == ("released", "cancelled")
    assert sim.nodes() == sim.servers() == []
    assert len(sim.calls("create server")) == 2


def test_a_cancelled_leases_node_goes_to_the_next_in_line(simulate):
    sim = simulate(limits={"instances": 1}, options={"boot_time": "1m"})
    first, second = sim.lease(), sim.lease()
    sim.run(30)
    sim.release(first)
    assert sim.until_state(second, "active") < 40
    assert len(sim.calls("create server")) == 1


def test_a_key_returns_the_same_lease_until_a_day_after_its_end(simulate):
    sim = simulate()
    lease = sim.active(key="job-1")
    sim.restart()
    assert sim.lease(key="job-1") == lease
    with pytest.raises(Refused, match="with another request") as refusal:
        sim.lease({"small": 2}, key="job-1")
    assert refusal.value.code == "key-conflict"

    sim.release(lease)
    sim.run(60)
    sim.restart(downtime=86_400 - 70)
    assert sim.lease(key="job-1") == lease
    sim.run(20)
    assert f"leases/{lease}" not in sim.store.items
    assert sim.lease(key="job-1") != lease


def test_keys_are_per_tenant(simulate):
    sim, request = simulate(), Request(nodes={"small": 1})
    ids = {sim.do(leases.create, tenant, request, "job").id for tenant in ("a", "b", "a")}
    assert len(ids) == 2


@pytest.mark.parametrize("ending", ["release", "expiry"])
def test_losing_a_node_fails_the_lease_and_the_others_stay_until_its_end(simulate, ending):
    sim = simulate()
    lease = sim.active({"small": 3}, ttl=600)
    lost = sim.nodes_of(lease)[0]
    sim.cloud.vanish(lost.instance_id)

    sim.until_state(lease, "failed")
    assert sim.reason_of(lease) == f"node {lost.id} was lost: its instance vanished"
    assert sim.state.leases[lease].lost_nodes == [lost.id]
    for _ in range(10):
        sim.renew(lease)
        sim.run(400)
    assert [node.state for node in sim.nodes()] == ["in-use"] * 2

    if ending == "release":
        sim.release(lease)
    sim.run(30 if ending == "release" else 230)
    assert sim.servers() == []
    assert sim.state_of(lease) == "failed"


def test_each_loss_is_told_and_a_lease_with_nothing_left_cannot_be_renewed(simulate):
    sim = simulate()
    lease = sim.active({"small": 2})
    first, second = sim.nodes_of(lease)
    sim.cloud.vanish(first.instance_id)
    sim.until_state(lease, "failed")
    sim.cloud.vanish(second.instance_id)
    sim.until(lambda: not sim.nodes())

    assert sim.state.leases[lease].lost_nodes == [first.id, second.id]
    assert second.id in sim.kinds("lease.node-lost")[0].message
    with pytest.raises(Refused, match="has failed"):
        sim.renew(lease)


def test_a_stopped_node_stays_with_its_holder_who_sees_its_state(simulate):
    sim = simulate()
    lease = sim.active(ttl=86_400)
    node = sim.node_of(lease)
    sim.cloud.change(node.instance_id, stopped=True)
    sim.run(1800)
    sim.restart()
    sim.run(1800)
    assert (sim.state_of(lease), sim.node_of(lease).instance_state) == ("active", "stopped")
    assert f"stopped, and stay with the lease: {node.id}" in sim.explain(lease)

    sim.cloud.change(node.instance_id, stopped=False)
    sim.run(60)
    assert (sim.state_of(lease), sim.node_of(lease).instance_state) == ("active", None)
    assert sim.calls("delete") == []


@pytest.mark.parametrize("boot_time", ["0s", "60s"], ids=["warm", "booting"])
def test_a_stopped_node_that_nobody_holds_is_replaced(simulate, boot_time):
    sim = simulate(pools={"small": {"min-ready": 1}}, options={"boot_time": boot_time})
    sim.run(10)
    (stopped,) = sim.servers()
    sim.cloud.change(stopped.id, stopped=True)
    sim.run(300)
    assert [server.stopped for server in sim.servers()] == [False]


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"fault": "out of memory"}, "failed: out of memory"), ({"restarts": 1}, "restarted")],
)
def test_a_broken_node_fails_its_lease_but_stays_for_its_holder(simulate, change, cause):
    sim = simulate()
    lease = sim.active()
    sim.cloud.change(sim.servers()[0].id, **change)
    sim.run(600)
    assert sim.state_of(lease) == "failed"
    assert cause in sim.reason_of(lease)
    assert len(sim.servers()) == 1


def test_a_node_on_an_unreachable_host_is_not_lost(simulate):
    sim = simulate()
    lease = sim.active()
    sim.cloud.change(sim.servers()[0].id, reachable=False)
    sim.run(1800)
    assert sim.state_of(lease) == "active"


def test_failed_listings_are_no_sightings(simulate):
    sim = simulate()
    lease = sim.active()
    sim.cloud.behave(faults={"failed_listing": 1})
    sim.run(1800)
    assert sim.state_of(lease) == "active"
    assert "service unavailable" in sim.alarms()["provider-failing"]


def test_ssh_keys_are_installed_before_the_lease_is_active(simulate):
    sim = simulate()
    sim.cloud.fail("update server", DriverError("not yet"), times=2)
    sim.active({"small": 2}, ssh_keys=(KEY,))
    assert [server.ssh_keys for server in sim.servers()] == [[KEY], [KEY]]
    assert len(sim.calls("create server")) == 2


def test_a_node_that_may_have_a_leases_keys_serves_no_other(simulate):
    sim = simulate(pools={"small": {"min-ready": 1}})
    sim.hangs = lambda call: isinstance(call, Grant)
    lease = sim.lease(ssh_keys=(KEY,))
    sim.run(1)
    tainted = sim.node_of(lease)
    sim.restart()
    sim.release(lease)
    assert sim.node_of(sim.active()).id != tainted.id
    assert [event.node for event in sim.kinds("node.deleting")] == [tainted.id]


def test_a_lease_fails_if_its_keys_cannot_be_installed(simulate):
    sim = simulate(launch_retries=0)
    sim.cloud.fail("update server", Unsupported("no SSH here"))
    lease = sim.lease(ssh_keys=(KEY,))
    sim.until_state(lease, "failed")
    assert "SSH keys were not installed: no SSH here" in sim.reason_of(lease)


def test_a_restart_keeps_a_long_leases_expiry(simulate):
    sim = simulate()
    lease = sim.active(ttl=7200)
    sim.restart(downtime=3600)
    assert sim.until_state(lease, "expired", 7200) == pytest.approx(3600, abs=1)


def test_a_lease_whose_holder_hosted_the_server_ends_with_it(simulate):
    sim = simulate()
    request = Request(nodes={"small": 1})
    lease = sim.do(leases.create, "default", request, None, ends_with_server=True).id
    sim.until_state(lease, "active")
    sim.restart()
    sim.run(10)
    assert sim.state_of(lease) == "expired"
    assert sim.servers() == []


def test_a_full_queue_refuses(simulate, monkeypatch):
    monkeypatch.setattr(limits, "PENDING_LEASES", 2)
    sim = simulate(limits={"instances": 1})
    sim.active()
    first = sim.lease(key="first")
    sim.lease()
    with pytest.raises(Refused, match="limit of 2 pending leases"):
        sim.lease()
    assert sim.lease(key="first") == first


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ({"smal": 1}, "no provider makes the label 'smal'; did you mean 'small'?"),
        ({"small": 1, "gpu": 1}, "no single provider makes all of the labels gpu, small"),
        ({"small": 3}, "on a it needs 3GiB memory, and the configured limit is 2GiB"),
        ({"gpu": 5}, "on b it needs 5 cores, and its quota is 4"),
    ],
)
def test_a_lease_that_can_never_be_served_is_refused_at_once(simulate, nodes, cause):
    sim = simulate(
        {
            "a": provider(limits={"memory": "2GiB"}),
            "b": provider(["gpu"], {"quota": {"cores": 4}}),
        }
    )
    with pytest.raises(Refused) as refusal:
        sim.lease(nodes)
    assert refusal.value.code == "unservable"
    assert str(refusal.value).endswith(cause)
    assert sim.state.leases == {}


def test_a_lease_fails_once_the_first_quota_shows_that_it_cannot_fit(simulate):
    sim = simulate(limits={"cores": 2}, start=False)
    sim.start()
    lease = sim.lease({"small": 3})
    assert sim.until_state(lease, "failed") < 1
    assert "needs 3 cores, and the configured limit is 2" in sim.reason_of(lease)


def test_the_history_is_bounded_in_memory_and_in_the_store(simulate, monkeypatch):
    monkeypatch.setattr(limits, "EVENTS_KEPT", 20)
    sim = simulate()
    sim.retired_ids(10)
    sim.restart()
    assert list(sim.state.journal.history.oldest_first(ADMIN)) == sim.events[-20:]
    assert sum(key.startswith("events/") for key in sim.store.items) == 20


def test_a_reader_that_comes_first_after_a_stall_does_not_hide_it(simulate):
    sim = simulate()
    lease = sim.active(ttl=30)
    sim.clock.advance(100)
    sim.explain(lease)
    sim.run(5)
    assert sim.state_of(lease) == "active"
