from dataclasses import replace

import pytest

from nodeyard.engine.leases import leases
from nodeyard.engine.state.errors import Refused
from nodeyard.model.records import Request
from tests.support.simulation import provider


def test_a_wait_names_who_is_ahead_what_is_short_and_who_holds_it(simulate):
    sim = simulate(
        {
            "east": provider(options={"quota": {"cores": 4}, "foreign": {"cores": 2}}),
            "west": provider(limits={"memory": "2GiB"}),
            "south": provider({"small": {"limits": {"instances": 1}}, "gpu": {}}),
            "north": provider(["gpu"], limits={"instances": 1}),
        }
    )
    east, west, south = sim.active({"small": 2}), sim.active({"small": 2}), sim.active()
    lease, urgent = sim.lease(), sim.lease({"small": 2}, priority=1)
    sim.lease()

    assert sim.explain(lease).split("\n") == [
        f"Lease {lease} is pending: waiting for capacity.",
        f"1 lease is ahead of it: {urgent} (priority 1).",
        "east is short of cores: the lease needs 1, and 0 of 4 (its quota) is free. "
        f"Held by: other users of the provider (2), lease {east} (2).",
        "west is short of memory: the lease needs 1GiB, and 0B of 2GiB (the configured limit) "
        "is free. "
        f"Held by: lease {west} (2GiB).",
        "south is short of instances: the lease needs 1, and 0 of 1 (the limit for label small) "
        f"is free. Held by: lease {south} (1).",
        "It fails in 1h if it is still pending.",
    ]


def test_room_that_is_kept_for_a_larger_lease_is_explained(simulate):
    sim = simulate(limits={"instances": 2})
    sim.active()
    pair, single = sim.lease({"small": 2}), sim.lease()
    assert f"ahead of it: {pair}" in sim.explain(single)
    assert "cloud has free capacity, but the leases ahead get it first." in sim.explain(single)


def test_a_temporary_server_says_that_other_leases_cannot_expire(simulate):
    sim = simulate(limits={"instances": 1})
    sim.active()
    request = Request(nodes={"small": 1})
    lease = sim.do(leases.create, "default", request, None, ends_with_server=True).id
    assert "nodeyard serve" not in sim.explain(lease)
    sim.state.policy = replace(sim.state.policy, permanent=False)
    assert "cannot expire until `nodeyard serve` runs." in sim.explain(lease)


def test_leases_that_want_other_things_are_not_said_to_be_ahead(simulate):
    one = {"limits": {"instances": 1}}
    sim = simulate(labels={"a": one, "b": one})
    sim.active({"a": 1, "b": 1})
    sim.lease("a")
    assert "No lease is ahead of it." in sim.explain(sim.lease("b"))


def test_a_node_that_is_gone_keeps_its_history_and_an_unknown_id_is_refused(simulate):
    sim = simulate()
    (node_id,) = sim.retired_ids()
    assert sim.explain(node_id) == f"Only the history of {node_id} is left."
    with pytest.raises(Refused, match="there is no lease or node 'x'"):
        sim.explain("x")


def test_a_countdown_runs_while_the_engine_is_idle(simulate):
    sim = simulate({"cloud": provider(idle_poll_interval="1h")})
    lease = sim.active(ttl=7200)
    sim.run(3000)
    before, commits = sim.explain(lease), sim.store.commits
    sim.run(120)
    assert sim.store.commits == commits
    assert (before.splitlines()[-1], sim.explain(lease).splitlines()[-1]) == (
        "It expires in 1h10m unless it is renewed.",
        "It expires in 1h8m unless it is renewed.",
    )
