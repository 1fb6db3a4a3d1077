from hypothesis import given
from hypothesis import strategies as st

from nodeyard.sdk import UNLIMITED, add, lowest, scale, shortfall, subtract

amounts = st.dictionaries(
    st.sampled_from(["cores", "gpus", "x"]), st.integers(0, 10**6).map(lambda n: n / 1000)
)


def test_a_missing_or_infinite_limit_is_unlimited():
    limits = lowest({"cores": 8, "gpus": UNLIMITED}, {"cores": 4, "ports": 5})
    assert limits == {"cores": 4, "ports": 5}
    room = subtract(limits | {"gpus": UNLIMITED}, {"cores": 1, "gpus": 9}, {"cores": 2, "other": 1})
    assert room == {"cores": 1, "ports": 5, "gpus": UNLIMITED}
    assert shortfall({"cores": 3, "gpus": 99, "other": 99, "ports": 5}, room) == {"cores": 2}


def test_what_costs_none_of_an_overdrawn_resource_still_fits():
    assert shortfall({"cores": 1, "gpus": 0}, {"gpus": -2}) == {}


def test_ten_tenths_fit_one():
    assert shortfall({"cores": 0.1}, subtract({"cores": 1}, *[{"cores": 0.1}] * 9)) == {}


@given(st.lists(amounts))
def test_taking_away_what_was_added_leaves_exactly_nothing(costs):
    assert not any(add(*costs, *(scale(cost, -1) for cost in costs)).values())


@given(amounts, amounts)
def test_a_cost_fits_exactly_when_it_leaves_no_limit_passed(cost, limits):
    assert (not shortfall(cost, limits)) == all(
        left >= 0 for left in subtract(limits, cost).values()
    )
