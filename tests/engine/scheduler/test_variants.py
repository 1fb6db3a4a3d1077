"""A label's variants, and prices."""

import pytest

from nodeyard.engine.state.errors import Refused
from nodeyard.sdk import QuotaExceeded
from tests.support.simulation import provider

MARKETS = {"spot": {"list-price": 0.1}, "on-demand": {"list-price": 0.5}}
SIZES = {"big": {"cores": 8}, "lean": {"cores": 2}}


def labels(variants=MARKETS, **more):
    return {"small": {"variants": variants, **more}}


def variants_of(sim, lease):
    return sorted(node.variant for node in sim.nodes_of(lease))


def test_the_best_variant_is_made_and_recorded_with_its_price(simulate):
    sim = simulate(labels=labels())
    lease = sim.active()
    sim.restart()
    node = sim.node_of(lease)
    assert (node.variant, node.price, sim.servers()[0].variant) == ("spot", 0.1, "spot")


def test_a_full_variant_is_passed_over_at_once_and_for_five_minutes(simulate):
    sim = simulate(labels=labels(), options={"stock": {"spot": 0}}, launch_retries=0)
    lease = sim.lease()
    assert sim.until_state(lease, "active") < 1
    assert (sim.node_of(lease).variant, sim.node_of(lease).price) == ("on-demand", 0.5)
    sim.cloud.behave(stock={})
    sim.run(290)
    assert variants_of(sim, sim.active()) == ["on-demand"]
    assert len(sim.calls("create server")) == 3
    sim.run(11)
    assert variants_of(sim, sim.active()) == ["spot"]


def test_queued_launches_of_a_full_variant_are_not_sent(simulate):
    sim = simulate(labels=labels(), options={"stock": {"spot": 2}}, workers=1)
    assert variants_of(sim, sim.active({"small": 20})) == ["on-demand"] * 18 + ["spot"] * 2
    assert len(sim.calls("create server")) == 21


def test_the_best_variant_is_tried_in_every_zone_first(simulate):
    sim = simulate(labels=labels(), options={"zones": {"a": {"instances": 0}, "b": {}}})
    node = sim.node_of(sim.active())
    assert (node.variant, node.zone) == ("spot", "b")


def test_when_all_are_full_the_label_backs_off_and_starts_again_with_the_best(simulate):
    sim = simulate(labels=labels(), options={"stock": {"spot": 0, "on-demand": 0}})
    lease = sim.lease()
    sim.run(60)
    assert 4 <= len(sim.calls("create server")) <= 16
    sim.cloud.behave(stock={})
    sim.until_state(lease, "active")
    assert variants_of(sim, lease) == ["spot"]


def test_a_quota_error_for_one_variant_falls_back_too(simulate):
    sim = simulate(labels=labels())
    sim.cloud.fail("create server", QuotaExceeded("too many spot instances"))
    assert variants_of(sim, sim.active()) == ["on-demand"]


def test_each_variant_counts_against_its_own_quota(simulate):
    own = {name: {"resources": {name: 1}} for name in MARKETS}
    sim = simulate(labels=labels(own), options={"quota": {"spot": 1, "on-demand": 1}})
    assert [variants_of(sim, sim.active()) for _ in range(2)] == [["spot"], ["on-demand"]]
    third = sim.lease()
    sim.run(60)
    assert (sim.state_of(third), len(sim.calls("create server"))) == ("pending", 2)


def test_a_fallback_that_would_pass_a_limit_is_not_launched(simulate):
    variants = dict(reversed(SIZES.items()))
    sim = simulate(labels=labels(variants), options={"stock": {"lean": 0}}, limits={"cores": 4})
    lease = sim.lease()
    sim.run(30)
    assert sim.servers() == []
    sim.cloud.behave(stock={})
    assert sim.until_state(lease, "active") < 60


@pytest.mark.parametrize("pools", [{}, {"small": {"min-ready": 1}}], ids=["cold", "warm"])
def test_a_tenant_gets_only_a_variant_that_its_limits_allow(simulate, pools):
    tenants = {"tenants": {"ci": {"limits": {"cores": 5}}}}
    sim = simulate(labels=labels(SIZES), pools=pools, sections=tenants)
    sim.run(5)
    assert variants_of(sim, sim.active({"small": 2}, tenant="ci")) == ["lean", "lean"]
    assert sim.state.used["ci"]["cores"] == 4
    with pytest.raises(Refused, match="limit of tenant ci"):
        sim.lease({"small": 3}, tenant="ci")


def test_a_limited_tenant_takes_a_warm_node_of_a_variant_that_is_full(simulate):
    tenants = {"tenants": {"ci": {"limits": {"cores": 5}}}}
    pools = {"small": {"min-ready": 2}}
    sim = simulate(labels=labels(), options={"stock": {"spot": 1}}, pools=pools, sections=tenants)
    sim.run(5)
    warm = {node.id for node in sim.nodes("ready")}
    assert {sim.node_of(sim.active(tenant="ci")).id for _ in range(2)} == warm


def test_a_waiting_lease_reserves_for_one_variant_only(simulate):
    sim = simulate(labels=labels(), limits={"instances": 3})
    sim.active({"small": 2})
    sim.lease({"small": 2})
    assert sim.state.providers["cloud"].reserved["", "instances"] == 2


def test_many_labels_with_many_variants_still_fall_back(simulate):
    many = {f"v{n}": {"cores": 9 - n} for n in range(9)}
    sim = simulate(labels={name: {"variants": many} for name in "abc"}, limits={"cores": 3})
    assert variants_of(sim, sim.active(dict.fromkeys("abc", 1))) == ["v8"] * 3


@pytest.mark.parametrize(
    ("first", "second", "priority", "chosen"),
    [
        ({"price": 2}, {"price": 1}, 100, ("b", 1)),
        ({"price": 2}, {"price": 1}, 101, ("a", 2)),
        ({"price": 1}, {"price": 1}, 100, ("a", 1)),
        ({}, {"price": 9}, 100, ("b", 9)),
        ({"list-price": 9}, {"list-price": 8}, 100, ("b", 8)),
        ({"list-price": 3}, {"list-price": 9, "price": 0}, 100, ("b", 0)),
    ],
)
def test_of_equal_priorities_the_cheaper_goes_first(simulate, first, second, priority, chosen):
    providers = {
        "a": provider({"small": first}),
        "b": provider({"small": second}, priority=priority),
    }
    sim = simulate(providers, pools={"small": {"min-ready": 1}})
    sim.run(5)
    nodes = sim.nodes("ready") + sim.nodes_of(sim.active({"small": 2}))
    assert {(node.provider, node.price) for node in nodes} == {chosen}


@pytest.mark.parametrize("options", [{"stock": {"spot": 0}}, {"quota": {"spot": 0}}])
def test_a_provider_is_priced_by_the_variant_that_it_can_make(simulate, options):
    variants = MARKETS | {"spot": {"list-price": 0.1, "resources": {"spot": 1}}}
    sim = simulate(
        {"a": provider(labels(variants), options), "b": provider({"small": {"price": 0.3}})}
    )
    assert sim.node_of(sim.active()).provider == "b"
