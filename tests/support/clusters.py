"""A simulation with one cluster, `ci`. No host may lose its server while it has work."""

from nodeyard.engine.clusters import resize, sync
from nodeyard_fake import FakeDriver
from tests.support.simulation import driver_with

LABELS = {"worker": {"joins": True, "cores": 4}, "small": {}}
FINAL_DRAINS = driver_with("scaler", drain_is_final=True)


class Cluster:
    def __init__(self, simulate, driver=FakeDriver, options=None, provider=None, **settings):
        section = {"manager": "cloud", "label": "worker"}
        section |= {key.replace("_", "-"): value for key, value in settings.items()}
        self.sim = simulate(
            driver=driver,
            labels=LABELS,
            options={"boot_time": "20s", "join_time": "10s"} | (options or {}),
            sections={"clusters": {"ci": section}},
            **provider or {},
        )
        self.cloud, delete = self.sim.cloud, self.sim.cloud.delete
        self.killed = []
        """The work that was on a server when it was deleted."""

        def watched(kind, thing_id):
            hosts = {host.id for host in self.hosts() if thing_id in (host.parent, host.id)}
            self.killed += [w for w in self.work() if w.parent in hosts and not w.ignorable]
            delete(kind, thing_id)

        def check():
            assert not self.killed, self.sim.trace()

        self.cloud.delete = watched
        self.sim.checks.append(check)

    @property
    def state(self):
        return self.sim.state.clusters["ci"]

    def order(self, size, **how):
        self.sim.do(sync.ask_for_survey, "ci")
        self.sim.until(lambda: self.state.asked_after is None)
        return self.sim.do(resize.order, "ci", size, **how)

    def scale(self, size, **how):
        """Give the order, and wait until the cluster has settled. Return its hosts."""
        self.order(size, **how)
        return self.settle()

    def settle(self):
        self.sim.until(lambda: not self.state.changing, within=7200)
        return self.hosts()

    def hosts(self):
        return self.cloud.things("host")

    def names(self):
        return [host.name for host in self.hosts()]

    def cordoned(self):
        return [host.name for host in self.hosts() if host.cordoned]

    def work(self):
        return self.cloud.things("workload")

    def run(self, host=None, cores=1, **fields):
        """Start a workload: on that host, or wherever there is room."""
        return self.cloud.plant(
            "workload", parent=host and host.id, size={"cores": cores}, **fields
        )
