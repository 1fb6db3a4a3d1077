"""Taking one of the bench's instances through its life, and waiting for each step."""

from functools import partial

from nodeyard.sdk import Instance, LaunchSpec, State
from nodeyard.testing.conformance.bench import Bench
from nodeyard.testing.conformance.verdicts import require


def started(bench: Bench, spec: LaunchSpec | None = None) -> Instance:
    """Launch an instance, and return it once it is listed."""
    return bench.listed(bench.launch(spec or bench.spec()))


def settled(bench: Bench, instance_id: str) -> Instance:
    """Return an instance once it runs, or says why it does not."""

    def look() -> Instance | None:
        instance = bench.listed(instance_id)
        return instance if instance.error or instance.state is not State.STARTING else None

    return bench.until(look, bench.policy.launch_timeout, "it neither ran nor failed")


def ready(bench: Bench, spec: LaunchSpec | None = None) -> Instance:
    """Launch an instance, and return it once a lease could have it."""
    spec = spec or bench.spec()
    instance_id = started(bench, spec).id

    def look() -> Instance | None:
        instance = bench.listed(instance_id)
        require(instance.state is not State.FAILED, f"its instance failed: {instance.error}")
        if instance.state is not State.RUNNING:
            return None
        if not bench.call("finish", partial(bench.launcher.finish, spec, instance)):
            return None
        unprobed = bench.settings.ready_check == "none"
        passed = unprobed or bench.call("probe", partial(bench.launcher.probe, instance))
        return instance if passed else None

    failure = "the instance was not listed as RUNNING, with finish and probe returning True,"
    return bench.until(look, bench.policy.launch_timeout, failure)


def destroy(bench: Bench, instance: Instance) -> None:
    """Delete an instance until it is seen gone."""
    bench.delete(instance)

    def look() -> bool:
        if current := bench.listing().get(instance.id):
            bench.delete(current)
        return current is None

    failure = f"instance {instance.id} was deleted again and again, but did not leave the listing"
    bench.until(look, bench.policy.delete_timeout, failure)
