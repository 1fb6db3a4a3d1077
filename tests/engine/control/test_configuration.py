import pytest

from nodeyard.config.errors import ConfigError
from nodeyard.engine.control import admin
from nodeyard.engine.state.calls import Launch
from nodeyard.engine.state.errors import Refused
from nodeyard.sdk import Owner
from nodeyard.store.base import StoreError
from nodeyard_fake import FakeDriver
from tests.support.simulation import provider


def test_a_removed_provider_drains_and_then_goes(simulate):
    sim = simulate({"old": provider(priority=1), "new": provider()}, {"small": {"min-ready": 1}})
    lease = sim.active()
    sim.run(10)

    sim.reload({"new": provider()}, {"small": {"min-ready": 1}})
    sim.run(600)
    assert sim.state.providers["old"].condition()[0] == "draining"
    assert [server.id for server in sim.servers("old")] == [sim.node_of(lease).instance_id]
    assert sim.node_of(sim.active()).provider == "new"

    sim.release(lease)
    sim.run(30)
    assert sim.servers("old") == []
    assert list(sim.state.providers) == list(sim.coordinator.adapters) == ["new"]


def test_a_provider_that_is_put_back_serves_again(simulate):
    sim = simulate()
    first = sim.active()
    sim.reload({})
    sim.reload({"cloud": provider()})
    assert sim.states_of(first, sim.active()) == ["active", "active"]


def test_a_provider_that_was_missing_at_the_start_is_cleaned_up_once_it_is_back(simulate):
    sim = simulate()
    lease = sim.active()
    sim.restart(providers={})
    sim.release(lease)
    sim.run(900)
    assert sim.alarms().keys() == {"provider-missing", "stuck-delete"}

    sim.reload({"cloud": provider()})
    sim.run(30)
    assert (sim.servers(), sim.nodes(), sim.alarms()) == ([], [], {})


def test_a_missing_providers_nodes_can_be_forgotten(simulate):
    sim = simulate()
    lease = sim.active()
    sim.restart(providers={})
    sim.do(admin.forget, sim.node_of(lease).id)
    assert (sim.state_of(lease), sim.state.providers, sim.alarms()) == ("failed", {}, {})


def test_an_added_provider_gets_the_waiting_leases(simulate):
    sim = simulate(limits={"instances": 1})
    sim.active()
    waiting = sim.lease()
    sim.reload({"cloud": provider(limits={"instances": 1}), "more": provider()})
    assert sim.until_state(waiting, "active") < 1


def test_a_waiting_lease_fails_when_its_label_is_removed(simulate):
    sim = simulate(limits={"instances": 1})
    holder, waiting = sim.active(), sim.lease()
    sim.reload({"cloud": provider(["other"])})
    sim.run(301)
    assert sim.states_of(holder, waiting) == ["active", "failed"]
    assert "no provider makes the label 'small'" in sim.reason_of(waiting)


def test_a_nodes_cost_is_fixed_at_its_launch(simulate):
    sim = simulate(labels={"small": {"cores": 3}}, limits={"cores": 4})
    holder = sim.active()
    sim.reload({"cloud": provider({"small": {"cores": 1}}, limits={"cores": 4})})
    first, second = sim.lease(), sim.lease()
    sim.run(60)
    assert sim.states_of(first, second) == ["active", "pending"]
    assert sim.node_of(holder).cost["cores"] == 3


def test_warm_nodes_are_replaced_when_their_label_changes_and_only_then(simulate):
    pools = {"small": {"min-ready": 1}}
    sim = simulate(pools=pools)
    sim.reload({"cloud": provider(options={"boot_time": "1s"}, priority=5)}, pools)
    sim.restart()
    sim.run(30)
    assert sim.calls("delete") == []

    sim.reload({"cloud": provider({"small": {"cores": 2}})}, pools)
    sim.run(30)
    assert [server.cost["cores"] for server in sim.servers()] == [2]


def test_a_provider_cannot_be_moved_away_from_its_nodes(simulate):
    here, there = ({"cloud": provider(options={"directory": name})} for name in ("here", "there"))
    sim = simulate(here)
    lease = sim.active()
    with pytest.raises(Refused, match="1 node on 'fake here', which would leak"):
        sim.reload(there)
    with pytest.raises(ConfigError, match="would leak"):
        sim.restart(providers=there)

    sim.restart(providers=here)
    sim.release(lease)
    sim.run(30)
    sim.reload(there)
    assert sim.state.providers["cloud"].record.location == "fake there"


def _fail_a_commit(sim):
    def fail():
        raise StoreError("the disk is full")

    sim.store.before_commit = fail
    with pytest.raises(StoreError):
        sim.lease()
    assert not sim.coordinator.available
    sim.store.before_commit = lambda: None
    sim.coordinator.recover()
    sim.do(lambda state: None)


def test_a_launch_under_way_when_a_commit_fails_stays_counted_until_it_ends(simulate):
    sim = simulate(limits={"instances": 1})
    sim.hangs = lambda call: isinstance(call, Launch)
    lease = sim.lease()
    sim.run(1)

    _fail_a_commit(sim)
    sim.run(40)
    sim.unhang()
    sim.until_state(lease, "active")
    assert list(sim.state.leases) == [lease]
    assert len(sim.calls("create server")) == 1


def test_a_suspended_provider_is_not_forgotten_until_it_is_resumed(simulate):
    sim = simulate({"old": provider(priority=1), "new": provider()})
    owner = Owner(installation=sim.state.installation, provider="old", node="n-other-1")
    sim.clouds["old"].plant("server", owner.tags())
    sim.until(lambda: sim.state.providers["old"].record.suspended)
    sim.reload({"new": provider()})
    sim.run(600)
    assert sim.state.providers["old"].condition()[0] == "suspended"
    sim.do(admin.resume, "old")
    sim.run(60)
    assert list(sim.state.providers) == ["new"]


def test_a_draining_provider_goes_on_draining_after_a_commit_fails(simulate):
    sim = simulate({"old": provider(priority=1), "new": provider()})
    lease = sim.active()
    sim.reload({"new": provider()})
    _fail_a_commit(sim)
    sim.release(lease)
    sim.run(30)
    assert sim.servers("old") == []


def test_credentials_that_lead_to_another_account_lose_no_node(simulate):
    account = ["first"]
    sim = simulate(driver=type("Moving", (FakeDriver,), {"identity": lambda self: account[0]}))
    lease, listing = sim.active(ttl=86_400), sim.cloud.list
    account[0], sim.cloud.list = "second", lambda *_: []
    sim.restart()
    sim.run(600)
    assert sim.state_of(lease) == "active"
    assert "now connects to 'second', but has 1 node on 'first'" in sim.alarms()["provider-failing"]

    sim.cloud.list = listing  # the same place under another name
    sim.run(120)
    assert sim.alarms() == {}


def test_the_listing_lag_is_allowed_for_when_a_missing_provider_is_put_back(simulate):
    providers = {"cloud": provider(options={"listing_lag": "60s"})}
    sim = simulate(providers)
    sim.cloud.fail("create server", ConnectionResetError(), after=True)
    sim.lease()
    sim.until(sim.servers)
    (node,) = sim.nodes()
    sim.restart(providers={})
    sim.reload(providers)
    sim.run(50)
    assert node.id in sim.state.nodes


def test_a_queued_node_is_not_launched_at_another_size_while_a_start_waits(simulate):
    def providers(cores):
        main = provider({"small": {"cores": cores}}, limits={"cores": 4}, workers=1)
        return {"main": main, "slow": provider(["other"])}

    sim = simulate(providers(cores=1))
    for _ in range(4):
        sim.lease()
    sim.hangs = lambda call: call.provider == "slow"
    sim.restart(providers=providers(cores=4))
    used = []
    sim.checks.append(lambda: used.append(sim.cloud.used().get("cores", 0)))
    sim.run(60)
    assert max(used) == 4
