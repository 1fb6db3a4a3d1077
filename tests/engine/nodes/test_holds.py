import pytest

from nodeyard.engine.nodes import holds


@pytest.fixture
def held(simulate):
    """A node that is held for an hour, and whose lease has ended."""
    sim = simulate()
    lease = sim.active()
    node = sim.do(holds.hold, sim.node_of(lease).id, "a core dump", 3600)
    sim.release(lease)
    return sim, node.id


def time_until_deleted(sim, node_id):
    return sim.until(lambda: sim.state.nodes[node_id].state != "held", within=10_000)


@pytest.mark.parametrize("jump", [0, 86_400, -86_400])
@pytest.mark.parametrize(("asked", "lasts"), [(60, 3000), (3000, 3000), (5000, 5000)])
def test_holding_again_keeps_the_later_end_whatever_the_wall_clock_does(held, jump, asked, lasts):
    sim, node_id = held
    sim.run(600)
    sim.clock.jump(jump)
    hold = sim.do(holds.hold, node_id, "another look", asked).hold
    assert hold.reason == "another look"
    assert (hold.duration, hold.expires_at - sim.clock.time()) == pytest.approx((lasts, lasts))
    assert time_until_deleted(sim, node_id) == pytest.approx(lasts)


def test_the_longer_hold_outlasts_a_restart(held):
    sim, node_id = held
    sim.do(holds.hold, node_id, "another look", 60)
    sim.restart(downtime=600)
    assert time_until_deleted(sim, node_id) == pytest.approx(3000)


def test_another_deadline_of_the_node_is_not_taken_for_a_hold(simulate):
    sim = simulate(pools={"small": {"min-ready": 1, "max-ready-age": "4h"}})
    sim.until(lambda: sim.nodes("ready"))
    assert sim.do(holds.hold, sim.nodes("ready")[0].id, "a look", 60).hold.duration == 60


@pytest.mark.parametrize(
    ("asked", "allowed", "duration", "cause"),
    [
        (7200, 7200, 7200, None),
        (60, 60, 3600, "1m was asked for, but the node already has a longer hold"),
        (
            86_400,
            7200,
            7200,
            "1d was asked for, but the tenant's holds are limited to",
        ),
        (
            86_400,
            600,
            3600,
            "1d was asked for, but the tenant's holds are limited to",
        ),
    ],
)
def test_a_plan_says_why_it_is_not_as_asked(held, asked, allowed, duration, cause):
    sim, node_id = held
    plan = sim.do(holds.plan, node_id, asked, allowed)
    assert plan.duration == pytest.approx(duration)
    assert plan.warning.startswith(cause) if cause else plan.warning is None
    assert sim.state.nodes[node_id].hold.duration == 3600
