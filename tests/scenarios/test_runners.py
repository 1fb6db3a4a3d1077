"""Eleven failures that users of other runner managers have reported, one test for each.

The forge and the runners are stand-ins. `PoolSimulation` checks after every step that no running
build has lost its node. tests/forges/ and tests/lab/runners/ have the protocols' side.
"""

import itertools

import pytest

from nodeyard.engine.runners import readings
from tests.support.runner_pools import PoolSimulation, pool
from tests.support.simulation import provider


def test_five_jobs_pass_through_a_pool_of_two_with_no_further_event(tmp_path):
    sim = PoolSimulation(tmp_path, max=2)
    sim.forge.queue(5)
    sim.finish()
    assert sim.forge.results() == ["succeeded"] * 5
    assert sim.most_leases == 2
    assert len({program.node.id for program in sim.forge.programs.values() if program.job}) == 5


def test_failed_runners_hold_no_place_and_the_pool_recovers_unaided(tmp_path):
    sim = PoolSimulation(tmp_path, max=2, connect_timeout="30s")
    sim.forge.behaviour_of = lambda name: "silent"
    sim.forge.queue(3)
    sim.play_until(lambda: len(sim.kinds("runner.failed")) >= 4)
    assert "did not connect within 30s" in sim.alarms()["runner-pool"]
    assert "can reach https://forge.test/acme" in sim.alarms()["runner-pool"]
    sim.forge.behaviour_of = lambda name: "works"
    sim.finish()
    assert sim.forge.results() == ["succeeded"] * 3
    assert sim.alarms() == {}


def test_each_runner_that_never_connects_is_replaced_at_its_deadline(tmp_path):
    sim = PoolSimulation(tmp_path, connect_timeout="1m")
    turns = itertools.cycle(["silent", *["works"] * 4])
    sim.forge.behaviour_of = lambda name: next(turns)
    sim.forge.queue(12)
    sim.play_until(lambda: sim.runners("starting"))
    assert 58 <= sim.play_until(lambda: "did not connect" in sim.trace()) <= 62
    sim.finish()
    assert sim.forge.results() == ["succeeded"] * 12


@pytest.mark.parametrize("forge_lets_it_go", [False, True])
def test_a_job_that_arrives_just_before_the_removal_keeps_its_node(tmp_path, forge_lets_it_go):
    sim = PoolSimulation(tmp_path, min_idle=1)
    forge = sim.forge
    sim.play_until(lambda: sim.runners("idle"))

    def give_it_a_job(name):
        forge.before_removal = lambda name: None
        forge.queue(seconds=900)
        forge.run_programs()
        forge.hidden.add(name)

    forge.before_removal, forge.removes_busy_runners = give_it_a_job, forge_lets_it_go
    sim.set_pools(small=pool(min_idle=0))
    sim.play_until(lambda: forge.jobs)
    sim.play(600)
    assert len(sim.runners("busy")) == len(sim.servers()) == 1
    sim.finish()
    assert forge.results() == ["succeeded"]


def test_a_listing_that_leaves_out_a_working_runner_releases_nothing(tmp_path):
    sim = PoolSimulation(tmp_path)
    sim.forge.queue(seconds=900)
    sim.play_until(lambda: sim.runners("busy"))
    sim.forge.hidden.add(sim.runners()[0].name)
    sim.play(600)
    assert [runner.state for runner in sim.runners()] == ["busy"]
    sim.finish()
    assert sim.forge.results() == ["succeeded"]


def test_a_runner_outlasts_a_count_that_wrongly_drops_to_zero(tmp_path):
    sim = PoolSimulation(tmp_path)
    sim.forge.reported_demand = 1
    sim.play_until(lambda: sim.runners("idle"))
    sim.play(600)
    sim.forge.reported_demand = 0
    sim.play(100)
    sim.forge.queue()
    sim.finish()
    assert sim.forge.results() == ["succeeded"]
    assert len(sim.kinds("runner.wanted")) == 1


def test_a_conflict_over_one_pools_session_raises_an_alarm_and_others_go_on(tmp_path):
    sim = PoolSimulation(tmp_path)
    sim.set_pools(small=pool(), taken=pool(min_idle=1))
    small, taken = sim.state.runners.pools.values()
    sim.do(readings.failed, taken, "SessionConflictException", needs_operator=True)
    sim.forge.queue(2)
    read = sim.forge._read
    sim.forge._read = lambda each: each is small and read(each)
    sim.finish()
    assert sim.alarms() == {"forge": "runner pool taken: SessionConflictException"}
    assert {event.details["pool"] for event in sim.kinds("runner.wanted")} == {"small"}


def test_an_outage_of_the_forge_releases_nothing(tmp_path):
    sim = PoolSimulation(tmp_path)
    sim.forge.queue(seconds=2000)
    sim.forge.reported_demand = 2
    sim.play_until(lambda: sim.runners("busy") and sim.runners("idle"))
    sim.forge.reported_demand, sim.forge.is_down = None, True
    sim.play(600)
    sim.restart(downtime=60)
    sim.play(600)
    assert sorted(runner.state for runner in sim.runners()) == ["busy", "idle"]
    assert sim.alarms() == {"forge": "runner pool small: no answer"}
    sim.forge.is_down = False
    sim.finish()
    assert sim.alarms() == {}


def test_a_runner_whose_process_is_gone_frees_its_place(tmp_path):
    sim = PoolSimulation(tmp_path, max=1)
    sim.forge.queue(2, seconds=100)
    sim.play_until(lambda: sim.runners("busy"))
    (program,) = sim.forge.programs.values()
    program.process.exit(137)
    # The forge gives the first job up only after ten minutes.
    sim.play_until(lambda: sim.forge.results() == [None, "succeeded"], within=200)
    sim.finish()
    assert sim.forge.results() == ["lost", "succeeded"]


def test_a_runner_that_is_too_old_has_failed_although_it_exits_with_0(tmp_path):
    sim = PoolSimulation(tmp_path)
    sim.forge.behaviour_of = lambda name: "too-old"
    sim.forge.queue(50)
    sim.play(1800)
    alarm = sim.alarms()["runner-pool"]
    assert "exited with status 0 before it took a job" in alarm
    assert "a current version of the runner" in alarm
    assert "Runner version is deprecated" in alarm
    assert len(sim.kinds("runner.wanted")) < 20


def test_no_runner_is_registered_without_a_node_and_one_failure_touches_no_other(tmp_path):
    sim = PoolSimulation(tmp_path, {"cloud": provider(limits={"instances": 2})})
    turns = itertools.chain([True], itertools.repeat(False))
    sim.forge.refuses_to_register = lambda name: next(turns)
    sim.forge.queue(5, seconds=100)
    sim.play_until(lambda: len(sim.runners("busy")) == 2)
    assert (len(sim.runners("waiting")), len(sim.forge.registered)) == (3, 2)
    sim.finish()
    assert sim.forge.results() == ["succeeded"] * 5
    assert len(sim.kinds("runner.failed")) == 1
