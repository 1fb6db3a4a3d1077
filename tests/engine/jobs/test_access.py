"""Who may use a job, and how it ends with its lease, its node or its token."""

import pytest

from nodeyard.engine.auth import tokens
from nodeyard.engine.control import admin
from nodeyard.engine.jobs import access, jobs
from nodeyard.engine.leases import leases
from nodeyard.engine.nodes import holds
from nodeyard.engine.state.caller import ADMIN, Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.model.records import Request

ENDINGS = {
    "release": lambda state, job: leases.release(state, job.lease),
    "deletion": lambda state, job: admin.delete(state, job.node),
    "loss": lambda state, job: leases.lose_node(state, state.nodes[job.node], "it broke"),
    "revocation": lambda state, job: tokens.revoke(state, job.created_by),
}


def test_another_tenant_cannot_tell_that_a_job_exists(site, sim):
    job, stranger = site.running(caller=site.token("ann"), key="k"), site.token("bob", "blue")
    for find in (access.find, access.find_own):
        with pytest.raises(Refused, match=r"there is no job .* in tenant blue"):
            find(sim.state, stranger, job)
    with pytest.raises(Refused, match=r"there is no node .* in tenant blue"):
        site.create(site[job].node, stranger, key="k", program="another")


def test_a_users_job_is_open_to_its_tenant_and_to_admins(site, sim):
    job = site.running(caller=site.token("ann"))
    for caller in (site.token("amy"), ADMIN):
        assert access.find_own(sim.state, caller, job).id == job


def test_a_user_cannot_use_an_admins_job_by_its_id_or_its_key(site, sim):
    user = site.token("ann")
    node = site.node(user)
    job = site.running(node, ADMIN, key="k")
    with pytest.raises(Refused, match="only admins may use it"):
        access.find_own(sim.state, user, job)
    with pytest.raises(Refused, match="only admins may use it"):
        site.create(node, user, key="k")


def test_no_job_runs_on_a_node_that_a_later_lease_could_get(simulate):
    sim = simulate(pools={"small": {"min-ready": 1}})
    sim.until(lambda: sim.nodes("ready"))
    with pytest.raises(Refused, match="only leased and held nodes"):
        sim.do(jobs.create, ADMIN, sim.nodes()[0].id, jobs.Request(key="k", program="make"))
    assert sim.state.jobs.by_id == {}


@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_job_ends_with_what_it_depends_on(site, sim, ending, crashes):
    job, other = site.running(caller=site.token("ann")), site.running(caller=site.token("amy"))
    site.tell(job, ENDINGS[ending])
    sim.restart() if crashes else sim.run(0)
    assert site.result(job) == ("lost", 125)
    assert not site[job].has_client
    # The command must still be killed, unless its machine is being deleted.
    assert site.is_open(job) is (ending in ("loss", "revocation"))
    assert site[other].state == "running"


def test_a_status_that_the_deletion_may_have_caused_is_not_believed(site, sim):
    job = site.running()
    sim.together(
        lambda state: admin.delete(state, site[job].node),
        lambda state: jobs.exited(state, site[job], 0, was_stopped=False),
    )
    assert site.result(job) == ("lost", 125)


def test_a_job_ends_when_its_token_expires(site, sim):
    node = site.node(site.token("amy"))
    job = site.running(node, site.token("ann", ttl=1000), detached=True)
    sim.restart(downtime=400)
    site.check_ends_in(600, job)
    assert (*site.result(job), site[job].reason) == ("lost", 125, "token ann has expired")


def test_a_job_outlives_the_rotation_of_its_token_and_ends_with_the_new_secret(site, sim):
    job = site.running(site.node(site.token("amy")), site.token("ann", ttl=1000), detached=True)
    sim.run(600)
    sim.do(tokens.rotate, "ann", "a new digest", 0, None)
    site.check_ends_in(1000, job)
    assert site[job].reason == "token ann has expired"


def test_the_old_secret_of_a_rotated_token_works_for_exactly_the_overlap(site, sim):
    site.token("ann")
    token = sim.do(tokens.rotate, "ann", "a new digest", 60, None)
    old, new = (Caller.of(token, digest) for digest in ("digest of ann", "a new digest"))
    sim.restart()
    now = token.rotation.time
    tokens.require_valid(sim.state, old, now + 59.9)
    tokens.require_valid(sim.state, new, now + 10**8)
    with pytest.raises(Refused, match="token ann has been rotated"):
        tokens.require_valid(sim.state, old, now + 60)


def test_a_new_token_of_the_same_name_does_not_keep_a_job(site, sim):
    job = site.running(caller=site.token("ann"))
    terms = {"name": "ann", "role": ADMIN.role, "tenant": None, "ttl": None}
    sim.together(
        lambda state: tokens.revoke(state, "ann"),
        lambda state: tokens.create(state, ADMIN, "another digest", **terms),
    )
    sim.run(0)
    assert site[job].reason == "token ann was revoked"


def test_a_job_on_a_held_node_lasts_as_long_as_the_hold(site, sim):
    node = site.node()
    sim.do(holds.hold, node, "to look at", 1000)
    sim.release(sim.state.nodes[node].lease)
    job = site.running(node, detached=True)
    site.check_ends_in(1000, job)
    assert not site.is_open(job)


def test_a_job_can_inspect_a_node_that_was_already_lost(site, sim):
    node = site.node()
    sim.do(leases.lose_node, sim.state.nodes[node], "it broke")
    job = site.running(node)
    sim.restart()
    assert site[job].state == "running"


@pytest.mark.parametrize("kind", ["node", "lease"])
def test_a_damaged_record_ends_no_job_until_it_is_forgotten(site, sim, kind):
    job = site.running(caller=site.token("ann"), detached=True, releases=True)
    name = getattr(site[job], kind)
    sim.store.items[f"{kind}s/{name}"] = "damaged"
    sim.restart()
    sim.run(100)
    assert site[job].state == "running"
    sim.do(admin.forget, name)
    sim.run(0)
    assert site.result(job) == ("lost", 125)


def test_a_temporary_server_leaves_an_earlier_servers_jobs_alone(site, sim):
    node = site.node()
    found = [site.running(node), site.prepared(node), site.create(node)]
    found.append(site.running(node, detached=True, releases=True, timeout=10))
    before = {job: sim.store.items[f"jobs/{job}"] for job in found}
    site.restart(permanent=False)
    site.stall(30_000)
    sim.do(leases.lose_node, sim.state.nodes[node], "it broke")
    with pytest.raises(Refused, match="start `nodeyard serve`"):
        site.tell(found[0], jobs.cancel, "not wanted")
    with pytest.raises(Refused, match="start `nodeyard serve`"):
        site.create(node, key=site[found[0]].key)
    sim.run(2000)
    assert {job: sim.store.items[f"jobs/{job}"] for job in found} == before
    site.restart(permanent=True)
    assert all(site[job].state.has_ended for job in found)


@pytest.mark.parametrize("stage", ["create", "direct"])
def test_a_temporary_server_ends_the_jobs_of_an_earlier_temporary_one(site, sim, stage):
    site.restart(permanent=False)
    request = Request(nodes={"small": 1})
    lease = sim.do(leases.create, "default", request, None, ends_with_server=True).id
    sim.until_state(lease, "active")
    job = getattr(site, stage)(sim.node_of(lease).id)
    site.restart(permanent=False)
    assert site.result(job) == ("lost", 125)
    assert not site.is_open(job)
