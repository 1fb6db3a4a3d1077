"""What the detail panel shows of one lease, node or job."""

from nodeyard.engine.state import State
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.services import overview
from nodeyard.services.dashboard.filters import ROWS, Json
from nodeyard.services.dashboard.jobs import job_row, jobs_of
from nodeyard.services.dashboard.tables import lease_row
from nodeyard.services.nodes import node_view

_JOBS = 20


def detail(state: State, identifier: str, caller: Caller) -> Json:
    """If the lease, node or job is gone or is another tenant's, return only the id."""
    if (job := state.jobs.by_id.get(identifier)) and caller.sees(job.tenant):
        return {"id": identifier, "job": job_row(state, job)}
    return {"id": identifier} | _lease_or_node(state, identifier, caller)


def _lease_or_node(state: State, id_or_name: str, caller: Caller) -> Json:
    try:
        explanation = overview.explain(state, id_or_name, caller)
    except Refused:
        return {}
    jobs = jobs_of(state, caller, explanation.id)
    found: Json = {
        "explanation": explanation,
        "jobs": [job_row(state, job) for job in jobs[:_JOBS]],
        "job_count": len(jobs),
    }
    if (lease := state.leases.get(explanation.id)) and caller.sees(lease.tenant):
        found["lease"] = lease_row(state, lease)
        found["nodes"] = [node_view(node) for node in state.nodes_of(lease)[:ROWS]]
    if (node := state.nodes.get(explanation.id)) and caller.sees(node.tenant):
        found["node"] = node_view(node)
    return found
