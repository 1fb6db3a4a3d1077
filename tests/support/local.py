"""The local driver with real processes, and no server."""

import sys

from nodeyard.placement.ledger import HostLedger
from nodeyard.placement.resources import read_demand
from nodeyard.runtime.drivers.host_calls import as_read
from nodeyard.sdk import Command, Context, LaunchSpec, Owner, Stream
from nodeyard_local.driver import LocalDriver, LocalLabel, LocalOptions


class Local:
    def __init__(self, directory, name="here"):
        self.driver = driver = LocalDriver(
            LocalOptions(), {}, Context(provider=name, state_dir=directory)
        )
        self.launcher, self.deleter = driver.launcher(driver), driver.deleter(driver)
        self.quota, self.inventory = driver.quota(driver), driver.inventory(driver)
        self.name = name

    def host(self, installation="test"):
        (host,) = self.inventory.hosts(self.launcher.observe(installation))
        return host

    def spec(self, name="a", resources=None, **label):
        """Place a node beside all that there are, or return None."""
        tags = Owner(installation="test", provider=self.name, node=name).tags()
        options = LocalLabel(**{"memory": "256MiB"} | label)
        demand = read_demand(self.inventory.demand("x", options), resources or {})
        booking = HostLedger([as_read(self.host("nobody"))]).draft().take(demand)
        place = booking and {"host": booking.host, "allocation": booking.allocation}
        return place and LaunchSpec(name=name, tags=tags, label="x", options=options, **place)

    def launch(self, name="a", **label):
        return self.launcher.launch(self.spec(name, **label))

    def run(self, instance, *argv):
        process = self.launcher.execute(instance, Command(argv=argv))
        process.close_input()
        output = b"".join(data for stream, data in process.output() if stream is Stream.STDOUT)
        return process.wait(), output.decode().strip()

    def python(self, instance, code):
        return self.run(instance, sys.executable, "-S", "-c", code)
