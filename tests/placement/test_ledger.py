"""Choosing a host for one node, against plain sums."""

from hypothesis import given
from hypothesis import strategies as st

from nodeyard.placement.ledger import HostLedger
from nodeyard.placement.problem import Demand, Host

AMOUNTS = st.fixed_dictionaries({"cores": st.integers(0, 8), "gpu": st.integers(0, 2)})


@given(
    st.lists(st.tuples(AMOUNTS, st.booleans()), max_size=5),
    st.lists(AMOUNTS, max_size=12),
    st.booleans(),
)
def test_a_host_is_found_exactly_when_one_has_room(sizes, demands, spread):
    hosts = [
        Host(
            name=f"h{n}",
            capacity=size,
            overcommit={"cores": 2},
            closed="disabled" if shut else None,
        )
        for n, (size, shut) in enumerate(sizes)
    ]
    ledger = HostLedger(hosts, spread=spread)
    free = {host.name: {name: host.usable(name) for name in host.capacity} for host in hosts}
    for key, amounts in enumerate(demands):
        able = {
            host.name
            for host in hosts
            if not host.closed
            and all(
                n <= min(free[host.name][name], host.capacity[name]) for name, n in amounts.items()
            )
        }
        booking = ledger.draft().take(Demand(amounts=amounts))
        assert booking.host in able if able else booking is None
        if booking:
            ledger.add(str(key), booking)
            for name, amount in amounts.items():
                free[booking.host][name] -= amount


def test_a_draft_can_leave_an_account_out_and_changes_nothing():
    ledger, whole = (
        HostLedger([Host(name="h", capacity={"cores": 2})]),
        Demand(amounts={"cores": 2}),
    )
    ledger.add("warm", ledger.draft().take(whole), "spare")
    draft = ledger.draft(ignoring=["spare"])
    assert [bool(draft.take(whole)), bool(draft.take(whole))] == [True, False]
    assert ledger.draft().take(whole) is None
    ledger.remove("warm", "h")
    assert ledger.draft().take(whole).host == "h"
