"""A run, in words."""

from nodeyard.engine.state.calls import Observation, SyncCluster
from nodeyard.model.records import Event

_START = 10_000


def lines(entries):
    return [f"{time - _START:8.2f}  {_words(entry)}" for time, entry in entries]


def _words(entry):
    match entry:
        case Event():
            about = " ".join(filter(None, (entry.node, entry.lease, entry.provider)))
            return f"  {entry.kind} {about}: {entry.message}"
        case "starts", call:
            return f"    > {_call(call)}"
        case "ends", call, result:
            return f"    < {_call(call)}: {_result(result)}"
    return entry


def _call(call):
    parts = [f"#{call.number}", type(call).__name__, call.provider]
    if owner := getattr(call, "owner", None):
        parts.append(owner.node)
    if booking := getattr(call, "booking", None):
        parts.append(f"on {booking.host}")
    if isinstance(call, SyncCluster):
        parts += [f"{stage} {worker}" for worker, stage in call.stages.items()]
    return " ".join(filter(None, parts))


def _result(result):
    if isinstance(result, Exception):
        return f"{type(result).__name__}: {result}"
    if isinstance(result, Observation):
        shown = (
            f"{node} {'+'.join(each.state for each in remains.instances) or 'side resources'}"
            for node, remains in result.ours.items()
        )
        return ", ".join(shown) or "nothing"
    return str(result) if isinstance(result, bool) else "done"
