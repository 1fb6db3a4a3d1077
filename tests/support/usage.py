"""Asking a simulation what `nodeyard usage` asks a server."""

import asyncio
from types import SimpleNamespace

from nodeyard.engine.state.caller import ADMIN
from nodeyard.services.usage import Question, UsageService

EVER = "1971-01-01"


def _service(sim):
    return UsageService(SimpleNamespace(coordinator=sim.coordinator, state=sim.state))


def report(sim, *by, since=EVER, until=None, tenant=None, caller=ADMIN):
    question = Question(caller, since, until, tenant)
    return asyncio.run(_service(sim).report(question, by or ["tenant"]))


def groups(sim, *by, **terms):
    """Return the figures by the group's value, or by its values if there are several."""
    values = ((tuple(each.group.values()), each) for each in report(sim, *by, **terms).items)
    return {key if key[1:] else key[0]: each for key, each in values}


def past_leases(sim, since=EVER, caller=ADMIN):
    found, cursor = [], None
    while True:
        page = asyncio.run(_service(sim).leases(Question(caller, since), cursor))
        found += page.items
        if (cursor := page.next) is None:
            return found


def go_to(sim, hour):
    """Set the wall clock forward to this hour of the day, in UTC."""
    sim.clock.jump((hour * 3600 - sim.clock.time()) % 86_400)
