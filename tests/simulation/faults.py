"""What goes wrong at a stroke. The faults that go by chance are in `server` and the fake cloud."""

from nodeyard.sdk import DriverError, Owner, RateLimited
from tests.simulation.cloud import node_of

_CALLS = ["list", "list server", "limits", "create", "delete", "update", "migrate"]
_CLUSTER_CALLS = ["list host", "list workload", "cordon", "uncordon", "drain"]
_IMAGE_CALLS = ["list image", "create image", "finish image"]


class Faults:
    def __init__(self, server, witness, actions):
        self.server, self.witness, self.actions = server, witness, actions
        self.world, self.random = server.world, server.random

    def choices(self):
        """Return the faults that this world has, each with its weight."""
        by_name = {
            "crashes": {self.restart: 1},
            "outages": {self.fail_calls: 2},
            "broken-servers": {self.break_server: 1, self.remove_server: 1},
            "leaks": {self.plant_leaks: 1.5},
            "shrinking-quota": {self.change_quota: 2},
            "dead-hosts": {self.kill_host: 1.5, self.revive_host: 1.5, self.crowd_host: 0.7},
            "clock-jumps": {self.jump_clock: 1},
            "stalls": {self.stall: 1},
            "stopped-servers": {self.stop_server: 2, self.start_servers: 1},
            "hung-guests": {self.hang_server: 2},
        }
        on = (faults for name, faults in by_name.items() if self.world.has(name))
        return {fault: weight for faults in on for fault, weight in faults.items()}

    def plant_strangers(self):
        """Give each cloud things that look like ours and are not. Return them."""
        for name, cloud in self.server.clouds.items():
            ours = self.server.installation
            owner = Owner(installation="another", provider=name, node=f"n-{ours}-1")
            cloud.plant(self.random.choice(["server", "port"]), owner.tags())
            cloud.plant("server")
            cloud.plant("port")
            if self.world.has("images"):
                cloud.plant("image", checksum="theirs")
            if self.world.has("market"):
                cloud.plant("image", name="stock-new", created_at=2, checksum="theirs")
                cloud.plant("image", name="stock-old", created_at=1, checksum="theirs")
            if self.world.has("cluster"):
                cloud.plant("host", name="theirs")
        return {name: cloud.things() for name, cloud in self.server.clouds.items()}

    def restart(self):
        downtime = self.random.choice([0, 20, 400])
        self._log(f"the server is killed, and stays away for {downtime}s")
        self.server.restart(downtime)

    def stall(self):
        self._log("the process stands still for 150s")
        self.server.clock.advance(150)

    def jump_clock(self):
        seconds = self.random.choice([-7200, 7200])
        self._log(f"the wall clock jumps by {seconds}s")
        self.witness.clock_jumped = True
        self.server.clock.jump(seconds)

    def fail_calls(self):
        rng, has, cloud = self.random, self.world.has, self._cloud()
        name = rng.choice(_CALLS + _CLUSTER_CALLS * has("cluster") + _IMAGE_CALLS * has("images"))
        error = rng.choice([DriverError("502"), DriverError("502"), RateLimited(retry_after=20)])
        times = rng.choice([1, 3, 10])
        # A refusal means that nothing was done.
        after = not isinstance(error, RateLimited) and rng.random() < 0.5
        self._log(f"on {cloud.name}, {times} of '{name}' fail{' after working' * after}: {error}")
        cloud.fail(name, error, times=times, after=after)

    def break_server(self):
        cloud = self._cloud()
        if server := self._server_on(cloud):
            self._log(f"{server.id} of {node_of(server)} breaks")
            cloud.change(server.id, fault="broken")

    def hang_server(self):
        cloud = self._cloud()
        if server := self._server_on(cloud):
            self._log(f"{server.id} of {node_of(server)} hangs")
            cloud.change(server.id, answers=False)

    def stop_server(self):
        cloud = self._cloud()
        if server := self._server_on(cloud):
            self._log(f"{server.id} of {node_of(server)} is powered off")
            cloud.change(server.id, stopped=True)

    def start_servers(self):
        for cloud in self.server.clouds.values():
            for server in (each for each in self.witness.servers(cloud) if each.stopped):
                self._log(f"{server.id} of {node_of(server)} is powered on")
                cloud.change(server.id, stopped=False)

    def remove_server(self):
        cloud = self._cloud()
        if server := self._server_on(cloud):
            self._log(f"{server.id} of {node_of(server)} vanishes")
            cloud.vanish(server.id)

    def plant_leaks(self):
        cloud = self._cloud()
        clouds, witness = self.server.clouds.values(), self.witness
        there = {node_of(thing) for each in clouds for thing in each.things()}
        retired = [node for node in witness.retired if node not in there]
        if self.world.has("restores"):  # its record may come back
            retired = [node for node in retired if witness.launched.get(node) == cloud.name]
        for node in retired if len(retired) > 10 else retired[-1:]:
            self._log(f"on {cloud.name}, a server turns up for {node}")
            owner = Owner(installation=self.server.installation, provider=cloud.name, node=node)
            tags = owner.tags() | {"nodeyard-label": "small"}
            self.witness.obscured.add(node)
            cloud.plant("server", tags, cost={"instances": 1, "cores": 1})

    def change_quota(self):
        rng, cloud = self.random, self._cloud()
        change = rng.choice(
            [
                {"foreign": {"cores": rng.choice([0, 4, 8])}},
                {"quota": {"cores": rng.choice([4, 10])}},
            ]
        )
        self._log(f"on {cloud.name}, {change}")
        cloud.behave(**change)

    def kill_host(self):
        host = self.actions.busy_host()
        self.witness.down_since.setdefault(host, self.server.now)
        if self.world.has("heartbeats") and self.random.random() < 0.5:
            self._log(f"host {host} falls silent")
            self.actions.silent.add(host)
        else:
            self._log(f"host {host} dies")
            self.server.cloud.kill_host(host)

    def revive_host(self, host=None):
        if host := host or self.random.choice([*self.witness.down_since] or [None]):
            self._log(f"host {host} is back")
            self.actions.silent.discard(host)
            self.server.cloud.revive_host(host)

    def crowd_host(self):
        cloud, name = self.server.cloud, self.random.choice(list(self.world.hosts))
        usage, hosts = {"cores": self.random.choice([0, 2, 4])}, cloud.behaviour.hosts
        self._log(f"others use {usage} of host {name}")
        cloud.behave(hosts=hosts | {name: hosts[name].model_copy(update={"usage": usage})})

    def _cloud(self):
        return self.server.clouds[self.random.choice(self.world.names)]

    def _server_on(self, cloud):
        return self.random.choice(self.witness.servers(cloud) or [None])

    def _log(self, text):
        self.server.log(f"FAULT: {text}")
