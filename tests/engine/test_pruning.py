"""Days of work leave no more behind, in memory or in the store, than the first did."""

import gc
from collections import Counter
from types import FunctionType, ModuleType

from nodeyard.engine.leases import leases
from nodeyard.engine.pool_sizes import forecast
from nodeyard.util import limits
from tests.support.stacks import Stacks, lab, stack


def reachable(root):
    """Count the objects that hang on `root`, and the references between them."""
    seen, unopened, references = {id(root)}, [root], 0
    while unopened:
        for each in gc.get_referents(unopened.pop()):
            references += 1
            if id(each) not in seen and not isinstance(each, type | FunctionType | ModuleType):
                seen.add(id(each))
                unopened.append(each)
    return len(seen) + references


def test_memory_and_the_store_stay_flat(simulate, monkeypatch):
    monkeypatch.setattr(limits, "EVENTS_KEPT", 25)
    monkeypatch.setattr(leases, "KEPT_SECONDS", 600)
    monkeypatch.setattr(forecast, "_GROUPS_KEPT", 5)
    # The details of usage grow up to a bound, which these rounds would take long to reach.
    providers, sections = {"lab": lab(idle_poll_interval="10m")}, {"usage": {"max-size": "1B"}}
    yard = Stacks(simulate(providers, {"small": {"min-ready": 1}}, sections=sections))
    sim = yard.sim

    def work(first, last):
        for number in range(first, last):
            lease_id = sim.active({"small": 2}, key=f"job-{number}", ttl=60)
            sim.renew(lease_id)
            sim.release(sim.lease("large", host="h1"))
            yard.ready(stack(f"s{number}", "exclusivity", db=("small", 1)))
            yard.delete(f"s{number}")
            sim.run(100)
        sim.run(3600)
        return reachable(sim.state), Counter(key.partition("/")[0] for key in sim.store.items)

    early, late = work(0, 20), work(20, 80)
    assert late[1] == early[1]
    assert late[0] - early[0] < 60, "something is kept for each round"


def test_old_terms_are_dropped_but_for_those_whose_nodes_live(simulate, monkeypatch):
    monkeypatch.setattr(limits, "TERMS_KEPT", 2)
    sim = simulate()
    oldest = sim.node_of(sim.active(ttl=86_400)).id
    for _ in range(6):
        sim.restart()
        newest = sim.retired_ids()[0]
    sim.restart()
    assert [key for key in sorted(sim.store.items) if key.startswith("terms/")] == [
        "terms/term1",
        "terms/term6",
        "terms/term7",
    ]
    sim.cloud.plant("server", sim.tags(newest))
    sim.run(120)
    (server,) = sim.servers()
    assert (sim.tags(oldest).items() <= server.tags.items(), sim.alarms()) == (True, {})
