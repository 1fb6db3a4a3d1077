"""The Mesos driver on the stand-in: called directly, or by the real engine on a virtual clock."""

import itertools
from contextlib import closing

import pytest

from nodeyard.runtime.drivers.factory import DriverFactory
from nodeyard.sdk import LaunchSpec, Owner
from nodeyard.testing import VirtualClock, configs
from nodeyard_mesos.driver import MesosDriver
from tests.support.mesos.standin import StandIn
from tests.support.simulation import Simulation

SMALL = {"command": "sleep 1000", "cores": 0.5, "memory": "256MiB"}

_serials = itertools.count(1)


def section(mesos, label=None, options=None, **settings):
    """Return a provider's section of a config, with the one label `small`."""
    label = SMALL | (label or {})
    options = mesos.options(**options or {})
    return {"driver": "mesos", "options": options, "labels": {"small": label}} | settings


class Provider:
    """Calls a driver as the framework does."""

    def __init__(self, mesos, directory, **keywords):
        given = {"state-dir": "state", "providers": {"cloud": section(mesos, **keywords)}}
        factory = DriverFactory(mesos.cluster.clock, spawn=lambda task: task())
        self.redact = factory.redact
        self.adapter = factory.build(configs.load(given, directory, {}), {}).adapters["cloud"]
        self.adapter.apply_config(self.adapter.config)
        self.driver = self.adapter.driver

    def spec(self, installation="ours"):
        node = f"term-{next(_serials)}"
        tags = Owner(installation=installation, provider="cloud", node=f"n-{node}").tags()
        options = self.driver.labels["small"]
        return LaunchSpec(name=f"nodeyard-{node}", tags=tags, label="small", options=options)

    def launch(self, spec=None):
        with self.driver.call():
            return self.adapter.launcher.launch(spec or self.spec())

    def listing(self):
        return self.adapter.launcher.observe("ours")

    def instance(self, instance_id):
        return next((each for each in self.listing().ours if each.id == instance_id), None)

    def started(self):
        return self.instance(self.launch())

    def delete(self, instance):
        self.adapter.deleter.remove(Owner.of(instance.tags), [instance])

    def resources(self):
        with self.driver.call():
            return list(self.adapter.deleter.list_resources())

    def remove(self, instance):
        """Delete the instance, and then the app that it leaves."""
        self.delete(instance)
        left = [each for each in self.resources() if each.id == instance.id]
        self.adapter.deleter.remove(Owner.of(instance.tags), [], left)

    def quota(self):
        self.adapter.quota.invalidate()
        return self.adapter.quota.snapshot(self.listing())


class Manager:
    """Calls the scaler of a provider that has no labels and no role, as the framework does."""

    def __init__(self, mesos, directory, **options):
        self.driver = Provider(
            mesos, directory, options={"role": None, **options}, labels={}
        ).driver
        self.scaler = self.driver.scaler(self.driver)

    def survey(self):
        return self.scaler.survey()

    def host(self, agent):
        return self.survey().hosts[agent.id]

    def jobs(self, agent):
        return self.survey().workloads_on(agent.id)

    def call(self, method, *arguments):
        with self.driver.call():
            getattr(self.scaler, method)(*arguments)


def run_app(mesos, name="web", **fields):
    """Give Marathon somebody else's app, which goes to the first agent that suits it."""
    with mesos.now():
        return mesos.marathon.create({"id": name, "cmd": "serve", **fields})


def run_task(mesos, agent, name="job", **resources):
    """Start a task of another framework."""
    with mesos.now():
        return mesos.cluster.launch(name, "batch", resources or {"cpus": 1}, agent)


class MesosSimulation(Simulation):
    """The simulation with no fake cloud, and on the stand-in's clock."""

    def __init__(self, mesos, directory, **keywords):
        super().__init__(directory, {"cloud": section(mesos, **keywords)}, start=False)
        self.clock = mesos.cluster.clock
        self.start()

    def _cloud_for(self, name, options):
        pass

    def _with_our_clouds(self, base):
        return MesosDriver


@pytest.fixture
def mesos():
    with closing(StandIn(VirtualClock())) as stand_in:
        yield stand_in


@pytest.fixture
def reach_mesos(mesos, tmp_path):
    """Make a provider. All that a test makes share one state directory, as across restarts."""
    return lambda to=mesos, **keywords: Provider(to, tmp_path, **keywords)


@pytest.fixture
def mesos_manager(mesos, tmp_path):
    return Manager(mesos, tmp_path)
