"""A driver whose instances are more nodes of the lab, each with a real kubelet."""

import itertools

from nodeyard.sdk import Connection, Driver, Instance, NodeDeleter, NodeLauncher, State

# The lab has 1 to 3, and the stranded pod 4.
_NUMBERS = itertools.count(5)


class Launcher(NodeLauncher):
    def launch(self, spec):
        number = str(next(_NUMBERS))
        connection = Connection(type="kubelet", address=f"10.244.0.{number}")
        self.driver.instances[number] = Instance(
            id=number, tags=spec.tags, state=State.RUNNING, connection=connection
        )
        self.driver.lab.run("start-node", number)
        return number

    def list_instances(self):
        return list(self.driver.instances.values())


class Deleter(NodeDeleter):
    def delete(self, instance):
        self.driver.lab.run("stop-node", instance.id)
        self.driver.instances.pop(instance.id, None)


def kubelets_of(its_lab):
    class Kubelets(Driver):
        api_version = 1
        launcher, deleter = Launcher, Deleter
        listing_lag, poll_interval = 0, 0.2

        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.lab, self.instances = its_lab, {}

    return Kubelets
