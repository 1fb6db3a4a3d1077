"""Runner pools on the virtual clock. tests/scenarios/test_runners.py has more."""

import pytest

from nodeyard.config.errors import ConfigError
from nodeyard.engine.explain import config_effects
from nodeyard.engine.runners import reports
from nodeyard.engine.state.caller import Caller
from nodeyard.engine.state.errors import Refused
from nodeyard.forges.facts import Build
from nodeyard.model.token_records import Role
from tests.support.runner_pools import PoolSimulation, pool
from tests.support.simulation import provider


def busy_and_idle(tmp_path):
    sim = PoolSimulation(tmp_path, min_idle=1)
    sim.forge.queue(seconds=1000)
    sim.play_until(lambda: sim.runners("busy") and sim.runners("idle"))
    return sim


def effects(sim, **pools):
    sim.sections["runners"] = pools
    config = sim._load(sim.providers, None)
    setup = sim.coordinator.factory.build(config, sim.coordinator.adapters)
    return config_effects.describe(sim.state, setup.policy)


@pytest.mark.parametrize("ticks", range(1, 14))
def test_a_restart_at_any_step_loses_no_job_and_leaves_nothing(tmp_path, ticks):
    sim = PoolSimulation(tmp_path)
    sim.forge.queue(2, seconds=4)
    sim.play(2 * ticks)
    sim.restart()
    sim.finish()
    assert sim.forge.results() == ["succeeded"] * 2
    assert sim.kinds("runner.failed") == []


def test_a_runner_keeps_its_job_although_the_forge_has_reported_an_earlier_ones_end(tmp_path):
    sim = PoolSimulation(tmp_path, min_idle=1, max=1)
    sim.play_until(lambda: sim.runners("idle"))
    sim.do(reports.see_build, sim.runners()[0], Build(result="canceled"))
    sim.forge.queue(seconds=500)
    sim.play_until(lambda: sim.forge.results() == ["succeeded"])


def test_a_runner_that_loses_its_node_first_is_never_registered(tmp_path):
    sim = PoolSimulation(tmp_path, min_idle=1)
    sim.play_until(lambda: sim.runners("registering"))
    (runner,) = sim.runners()
    sim.release(runner.id)
    assert runner.step == "remove"


def test_a_job_goes_on_although_the_node_never_confirms_its_runners_start(tmp_path):
    sim = PoolSimulation(tmp_path)
    sim.forge.queue(seconds=1000)
    sim.play_until(lambda: sim.forge.programs)
    sim.forge._follow = lambda job: None
    sim.play(900)
    assert [job.state for job in sim.state.jobs.open.values()] == ["starting"]
    assert sim.runners("busy")


def test_a_removed_pool_lets_its_job_finish_and_takes_no_other(tmp_path):
    sim = busy_and_idle(tmp_path)
    assert effects(sim) == [
        "drain runner pool small of https://forge.test/acme: remove 1 runner without a job, and "
        "let 1 running job finish"
    ]
    sim.set_pools()
    sim.play(20)
    sim.forge.queue()
    assert "takes no more jobs" in sim.explain("small")
    assert "`max`" not in sim.explain("small")
    sim.play_until(lambda: not (sim.state.runners.pools or sim.servers()))
    assert (sim.forge.results(), sim.forge.registered) == (["succeeded", None], set())


def test_a_removed_pool_still_holds_a_failed_jobs_node(tmp_path):
    sim = PoolSimulation(tmp_path, hold_on_failure="20m")
    sim.forge.queue(seconds=100, outcome="failed")
    sim.play_until(lambda: sim.runners("busy"))
    sim.set_pools()
    sim.play(300)
    assert [bool(node.hold) for node in sim.nodes()] == [True]


def test_a_removed_pool_still_ends_a_job_at_its_longest_job(tmp_path):
    sim = PoolSimulation(tmp_path, longest_job="10m")
    sim.checks.pop()
    sim.forge.queue(seconds=5000)
    sim.play_until(lambda: sim.runners("busy"))
    sim.set_pools()
    assert 596 <= sim.play_until(lambda: not sim.nodes("in-use")) <= 604


def test_a_runner_is_explained_by_its_name_after_it_has_gone(tmp_path):
    sim = PoolSimulation(tmp_path)
    sim.forge.queue()
    sim.finish()
    assert "released by its runner pool" in sim.explain(sim.forge.jobs[0].runner)


def test_new_settings_replace_only_the_idle_runner(tmp_path):
    sim = busy_and_idle(tmp_path)
    (old,), changed = sim.runners("idle"), pool(min_idle=1, command=["other"])
    assert effects(sim, small=changed) == [
        "replace 1 runner without a job in pool small, and let 1 running job finish"
    ]
    assert effects(sim, small=pool(max=1)) == [
        "shrink runner pool small to 1 runner, and let 1 running job finish"
    ]
    assert effects(sim, small=pool(min_idle=1, token="another")) == []
    sim.set_pools(small=changed)
    sim.play(60)
    assert sorted(runner.state for runner in sim.runners()) == ["busy", "idle"]
    assert old not in sim.runners()


def test_a_cancelled_job_cancels_a_lease_that_has_no_node(tmp_path):
    sim = PoolSimulation(tmp_path, {"cloud": provider(limits={"instances": 1})})
    sim.forge.queue(3, seconds=500)
    sim.play_until(lambda: sim.runners("busy"))
    assert "3 waiting or running jobs" in sim.explain("small")
    assert "instances" in sim.explain("small")
    assert "of pool small, is busy" in sim.explain(sim.runners("busy")[0].name)
    with pytest.raises(Refused, match="there is no"):
        sim.explain("small", Caller(name="other", role=Role.USER, tenant="other"))
    del sim.forge.jobs[1:]
    sim.play(2)
    assert [runner.state for runner in sim.runners()] == ["busy"]


@pytest.mark.parametrize("lists_runners", [True, False])
def test_only_a_failed_jobs_node_is_held(tmp_path, lists_runners):
    sim = PoolSimulation(tmp_path, hold_on_failure="20m")
    sim.forge.lists_runners = lists_runners
    sim.forge.queue()
    sim.forge.queue(outcome="failed")
    sim.play(600)
    (node,) = sim.nodes()
    assert node.id == sim.forge.programs[sim.forge.jobs[1].runner].node.id
    assert node.hold.reason == "its job failed: https://forge.test/run"
    sim.finish()


@pytest.mark.parametrize("lists_runners", [True, False])
def test_a_program_that_hangs_after_its_job_loses_its_node(tmp_path, lists_runners):
    sim = PoolSimulation(tmp_path)
    sim.forge.lists_runners, sim.forge.behaviour_of = lists_runners, lambda name: "hangs"
    sim.forge.queue()
    sim.finish()
    assert "its program did not exit" in sim.trace()


def test_a_job_is_ended_at_the_pools_longest_job_and_not_before(tmp_path):
    sim = PoolSimulation(tmp_path, longest_job="10m")
    sim.checks.pop()
    sim.forge.queue(seconds=5000)
    sim.play_until(lambda: sim.runners("busy"))
    assert 596 <= sim.play_until(lambda: not sim.nodes("in-use")) <= 604


def test_a_leftover_on_the_forge_is_removed_only_if_this_store_named_it(tmp_path):
    sim = PoolSimulation(tmp_path)
    sim.forge.queue()
    sim.finish()
    others = {"small-l-another1-1", "small-l-term1-999", "laptop"}
    sim.forge.registered |= {sim.forge.jobs[0].runner, *others}
    sim.play(20)
    assert sim.forge.registered == others


def test_a_provider_for_admins_serves_a_pool_only_if_the_pool_says_so(tmp_path):
    sim = PoolSimulation(tmp_path, {"cloud": provider(admins_only=True)})
    sim.forge.queue()
    sim.play(60)
    assert "set `allow-admins-only: true`" in sim.alarms()["runner-pool"]
    sim.set_pools(small=pool(allow_admins_only=True))
    sim.finish()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"forge": "gitlab"}, "there is no forge 'gitlab'; use gitea"),
        ({"label": "smal"}, "did you mean 'small'"),
        ({"min_idle": 6}, "min-idle is above max"),
        ({"token": None}, "the key 'token' is missing"),
        ({"url": "https://forge.test"}, "an organization or a repository"),
        ({"url": "https://me:hunter2@forge.test/acme"}, "with no login"),
        ({"forge": "github", "token": None}, "either a `token` or an `app`"),
        (
            {
                "forge": "github",
                "token": None,
                "app": {"id": 1, "installation": 7, "key": "hunter2"},
            },
            "must be an RSA private key",
        ),
    ],
)
def test_a_bad_pool_is_refused_with_its_cause(tmp_path, settings, cause):
    with pytest.raises(ConfigError) as raised:
        PoolSimulation(tmp_path, **settings)
    assert cause in str(raised.value)
    assert "hunter2" not in str(raised.value)
