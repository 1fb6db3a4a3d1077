"""Cases that run the real engine and interrupt it. Each case's docstring states its contract."""

from nodeyard.model.records import LeaseState
from nodeyard.sdk import DriverError
from nodeyard.testing.conformance.engine_runner import CRASH, EngineRunner
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.instances import destroy
from nodeyard.testing.conformance.outcomes import require


def lease_and_release(harness: Harness) -> None:
    """A lease is served, and its release removes all that was made for it."""
    with EngineRunner(harness) as engine:
        engine.release(engine.lease())


def lost_reply(harness: Harness) -> None:
    """When the reply to a launch is lost, its instance is adopted and no second one is made."""
    _require_adoption(harness, DriverError("the reply was lost"))


def crash_after_launch(harness: Harness) -> None:
    """When the server dies just after a launch, the restarted server adopts the instance."""
    _require_adoption(harness, CRASH)


def deleted_behind_our_back(harness: Harness) -> None:
    """When someone else deletes an instance, its lease fails and its resources are removed."""
    with EngineRunner(harness) as engine:
        lease_id = engine.lease()
        (node,) = engine.state.nodes.values()
        destroy(harness, harness.listed(node.instance_id or ""))
        engine.list_now()
        policy = harness.policy
        engine.run_until(
            lambda: engine.state.leases[lease_id].state is LeaseState.FAILED,
            policy.launch_timeout + 3 * policy.idle_poll_interval + 2 * policy.listing_lag,
            "listings must come from the provider, but the engine's driver did not show the loss",
        )
        engine.release(lease_id)


def _require_adoption(harness: Harness, result: object) -> None:
    with EngineRunner(harness) as engine:
        engine.first_launch_result = result
        lease_id = engine.lease()
        require(
            engine.launches == 1,
            f"the engine could not use the first instance, and launched {engine.launches} in all: "
            "it must be listed with its tags, and become ready, with no help from what launch "
            "returned or kept in memory",
        )
        engine.release(lease_id)


CASES = (lease_and_release, lost_reply, crash_after_launch, deleted_behind_our_back)
