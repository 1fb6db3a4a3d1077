"""Cases that go through the real engine, and interrupt it. Each docstring is the contract."""

from nodeyard.model.records import LeaseState
from nodeyard.sdk import DriverError
from nodeyard.testing.conformance.bench import Bench
from nodeyard.testing.conformance.instances import destroy
from nodeyard.testing.conformance.rig import CRASH, Rig
from nodeyard.testing.conformance.verdicts import require


def lease_and_release(bench: Bench) -> None:
    """A lease is served, and its release removes all that was made for it."""
    with Rig(bench) as rig:
        rig.release(rig.lease())


def lost_reply(bench: Bench) -> None:
    """When the reply to a launch is lost, its instance is adopted and no second one is made."""
    _require_adoption(bench, DriverError("the reply was lost"))


def crash_after_launch(bench: Bench) -> None:
    """When the server dies just after a launch, the next one adopts its instance."""
    _require_adoption(bench, CRASH)


def deleted_behind_our_back(bench: Bench) -> None:
    """When an instance is deleted behind our back, its lease fails and the rest is removed."""
    with Rig(bench) as rig:
        lease_id = rig.lease()
        (node,) = rig.state.nodes.values()
        destroy(bench, bench.listed(node.instance_id or ""))
        rig.list_now()
        policy = bench.policy
        rig.run_until(
            lambda: rig.state.leases[lease_id].state is LeaseState.FAILED,
            policy.launch_timeout + 3 * policy.idle_poll_interval + 2 * policy.listing_lag,
            "listings must come from the provider, but the engine's driver did not show the loss",
        )
        rig.release(lease_id)


def _require_adoption(bench: Bench, mishap: object) -> None:
    with Rig(bench) as rig:
        rig.spoil_first_launch = mishap
        lease_id = rig.lease()
        require(
            rig.launches == 1,
            f"the engine could not use the first instance, and launched {rig.launches} in all: it "
            "must be listed with its tags, and come to be ready, with no help from what launch "
            "returned or kept in memory",
        )
        rig.release(lease_id)


CASES = (lease_and_release, lost_reply, crash_after_launch, deleted_behind_our_back)
