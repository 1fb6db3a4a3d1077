"""The Mesos inventory, on the stand-in."""

from dataclasses import replace

import pytest

from nodeyard.config.errors import ConfigError
from nodeyard.sdk import NoCapacity, Refusal, State
from tests.support.mesos.driving import run_task

pytest_plugins = ["tests.support.mesos.driving"]

MIB = 1 << 20
ONE, TWO, THREE = (f"agent-{number}.invalid" for number in (1, 2, 3))


@pytest.fixture
def placing(reach_mesos):
    def make(label=None, **options):
        provider = reach_mesos(label=label, options={"inventory": True} | options)
        provider.inventory = provider.driver.inventory(provider.driver)
        return provider

    return make


def hosts_of(provider, listing=None):
    return {host.name: host for host in provider.inventory.hosts(listing or provider.listing())}


def launch_on(provider, host):
    return provider.instance(provider.launch(replace(provider.spec(), host=host)))


def test_an_agent_has_its_topology_and_what_our_role_may_use(mesos, placing):
    agent = mesos.cluster.add_agent(cpus=8, mem=1024, disk=100, shelf="7", zone="old", kind="ssd")
    agent.region, agent.deactivated = "west", True
    agent.reserved = {"batch": {"cpus": 3}, "nodeyard": {"cpus": 1, "disk": 50}}
    agent.volumes = {"nodeyard": {"data": 30}}
    mesos.cluster.agents[0].attributes["zone"] = "z1"
    provider = placing({"constraints": [["kind", "LIKE", "s.d"]]}, **{"rack-attribute": "shelf"})
    hosts = hosts_of(provider)
    host = hosts[THREE]
    assert (host.rack, host.zone, host.labels, host.cordoned) == ("7", "west-a", {"small"}, True)
    assert host.capacity == {"cores": 5, "memory": 1024 * MIB, "disk": 70 * MIB}
    assert host.overcommit.items() >= {"cores": 1, "memory": 1}.items()
    assert host.attributes.items() >= {"kind": "ssd", "@region": "west"}.items()
    assert (hosts[ONE].rack, hosts[ONE].zone, hosts[ONE].labels) == (None, "z1", set())
    assert provider.inventory.demands() == {"small": {"cores": 0.5, "memory": 256 * MIB}}


@pytest.mark.parametrize("hidden", [set(), {"spark-id"}])
def test_usage_is_others_work_even_if_ours_is_newer_than_the_listing(mesos, placing, hidden):
    provider, mesos.cluster.hidden_frameworks = placing(), hidden
    before = provider.listing()
    assert [launch_on(provider, host).host for host in (TWO, ONE)] == [TWO, ONE]
    run_task(mesos, mesos.cluster.agents[0], cpus=2)
    usage = {name: host.usage for name, host in hosts_of(provider, before).items()}
    assert usage == {ONE: {"cores": 2}, TWO: {}}


def test_a_task_with_our_tags_that_is_not_on_the_books_is_usage(placing):
    provider = placing()
    leaked = replace(provider.listing(), foreign=(launch_on(provider, TWO),))
    assert hosts_of(provider, leaked)[TWO].usage == {"cores": 0.5, "memory": 256 * MIB}


def test_a_task_of_ours_that_begins_between_two_requests_is_not_foreign(placing, monkeypatch):
    provider = placing()
    state = provider.driver.masters.state
    monkeypatch.setattr(provider.driver.masters, "state", lambda: (state(), provider.launch())[0])
    assert [host.usage for host in hosts_of(provider).values()] == [{}, {}]


def test_a_host_that_has_no_room_is_no_capacity(mesos, placing):
    run_task(mesos, mesos.cluster.agents[1], cpus=64)
    waiting = launch_on(placing(), TWO)
    assert (waiting.host, type(waiting.error)) == (None, NoCapacity)


@pytest.mark.parametrize("link", ["connected", "reachable"])
def test_a_dead_host_keeps_its_name_and_its_task_until_it_returns(mesos, placing, link):
    launch_on(placing(), TWO)
    setattr(mesos.cluster.agents[1], link, False)
    provider = placing()  # as after a restart, it has never seen the agent
    assert {name: host.alive for name, host in hosts_of(provider).items()} == {
        ONE: True,
        TWO: False,
    }
    (instance,) = provider.listing().ours
    assert instance.state is State.UNKNOWN
    with pytest.raises(Refusal, match=f"{TWO} is unreachable"):
        provider.delete(instance)
    assert provider.listing().ours == (instance,)

    setattr(mesos.cluster.agents[1], link, True)
    assert hosts_of(provider)[TWO].alive
    provider.remove(instance)
    assert mesos.contents() == []


def test_of_two_agents_with_one_name_only_a_lone_live_one_takes_nodes(mesos, placing):
    provider, newer = placing(), mesos.cluster.add_agent()
    newer.hostname = ONE
    assert hosts_of(provider)[ONE].labels == set()
    mesos.cluster.agents[0].connected = False
    host = hosts_of(provider)[ONE]
    assert (host.id, host.alive, host.labels) == (newer.id, True, {"small"})


def test_it_needs_the_masters(placing):
    with pytest.raises(ConfigError, match="`inventory` needs `mesos`"):
        placing(mesos=None)
