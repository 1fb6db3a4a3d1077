"""The fake cloud's instances, as agents of the stand-in."""

import threading


class Workers:
    """Watches the fake's directory, so that it outlives a server that is killed."""

    def __init__(self, mesos, directory):
        self.agents = {}
        """By instance id, in the order of joining."""
        self.casualties = []
        """The ids of the tasks whose machine was deleted under them."""
        self._mesos, self._instances = mesos, directory / "instances"
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def running(self):
        """Return the hostnames of those whose instance exists."""
        self._catch_up()
        with self._mesos.now():
            return {agent.hostname for agent in self.agents.values() if agent.reachable}

    def close(self):
        self._closing.set()
        self._thread.join()

    def _watch(self):
        while not self._closing.wait(0.02):
            self._catch_up()

    def _catch_up(self):
        cluster = self._mesos.cluster
        with self._mesos.now():
            present = {path.stem for path in self._instances.glob("*.json")}
            for key in sorted(present - self.agents.keys()):
                self.agents[key] = cluster.add_agent(cpus=4, mem=4096, instance_id=key)
            for key, agent in self.agents.items():
                if agent.reachable and key not in present:
                    agent.reachable = False
                    self.casualties += [task.id for task in cluster.tasks_on(agent)]
