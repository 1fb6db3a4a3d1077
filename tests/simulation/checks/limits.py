"""Promise 3: no launch starts that would pass a limit, on our latest knowledge."""

from nodeyard.engine.state.calls import Launch
from tests.simulation.checks.base import Check
from tests.simulation.cloud import node_of


class Limits(Check):
    name = "promise 3"

    def started(self, call):
        if not isinstance(call, Launch):
            return
        name, witness = call.provider, self.witness
        config, quota = self.server.coordinator.config.providers.get(name), witness.quotas.get(name)
        if config is None or quota is None:
            self.fail(f"{call.owner.node} is launched, and the limits of {name} are not known")
        hidden = witness.obscured | witness.forgotten
        ours = [
            (server.tags["nodeyard-label"], server.cost["cores"])
            for server in witness.servers(self.server.clouds[name])
            if node_of(server) not in hidden or witness.is_shown(name, server)
        ]
        ours += [
            (other.label, cores)
            for other, cores in witness.in_flight.items()
            if isinstance(other, Launch) and other.provider == name
            if other.owner.node not in witness.obscured or other is call
        ]
        used = {"instances": len(ours), "cores": sum(cores for _, cores in ours)}
        of_label = {"instances": sum(label == call.label for label, _ in ours)}
        left = {key: most - quota.foreign.get(key, 0) for key, most in quota.limits.items()}
        for source, limits, amounts in (
            ("our limit", config.settings.limits, used),
            (f"the limit for {call.label}", config.label_limits[call.label], of_label),
            ("what others leave of the quota", left, used),
        ):
            for resource, most in limits.items():
                if amounts[resource] > most:
                    self.fail(
                        f"{call.owner.node} makes {amounts[resource]:g} {resource} on {name}, "
                        f"and {source} is {most:g}"
                    )
